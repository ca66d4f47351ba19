/*
 * registry.c
 *		Shared memory, and how any backend tells the supervisor about jobs.
 *
 * An entry is only a hint.  A leader that is started for a job that was rolled back,
 * paused or finished finds that out and exits.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/stream.h"
#include "compat.h"
#include "settings.h"
#include "util/fault.h"
#include "worker/registry.h"
#include "worker/shared.h"

#define HOLD_PATIENCE_MS 5000
#define HOLD_POLL_MS 5
#define CLERK_RETRY_MS 10000

Shared *shared;
const char *const role_names[] = {"", "clerk", "leader", "worker"};

typedef struct JobToStart
{
	Job job; /* what its pointers point to does not last */
	Oid slot_server;
} JobToStart;

/* What this backend's transaction does when it ends. */
static List *jobs_to_start;
static List *held_entries;
static bool visit_wanted;

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static Size
shared_size(void)
{
	return add_size(offsetof(Shared, processes),
					mul_size(sizeof(Process), max_worker_processes));
}

static void
request_shared_memory(void)
{
	if (next_request_hook)
		next_request_hook();
	RequestAddinShmemSpace(shared_size());
	RequestNamedLWLockTranche("bulkload", 1);
}

static void
attach_shared_memory(void)
{
	bool found;

	if (next_startup_hook)
		next_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shared = ShmemInitStruct("bulkload", shared_size(), &found);
	if (!found)
	{
		memset(shared, 0, shared_size());
		shared->lock = &GetNamedLWLockTranche("bulkload")->lock;
		ConditionVariableInit(&shared->job_changed);
	}
	LWLockRelease(AddinShmemInitLock);
}

List *
shared_copy_entries(Oid database)
{
	List *copies = NIL;

	LWLockAcquire(shared->lock, LW_SHARED);
	foreach_entry (entry)
		if (entry->database == database)
			copies = lappend(copies,
							 memcpy(palloc(sizeof(JobEntry)), entry, sizeof(JobEntry)));
	LWLockRelease(shared->lock);
	return copies;
}

/* For a job of this database; NULL if it has none. */
JobEntry *
shared_find_entry(int64 job_id)
{
	foreach_entry (entry)
		if (entry->database == MyDatabaseId && entry->job_id == job_id)
			return entry;
	return NULL;
}

/* With ROLE_NONE, of any role.  Those that are leaving or will not die do not count. */
int
shared_count_processes(const JobEntry *entry, Role role)
{
	int count = 0;

	foreach_process (process)
		count += process->role != ROLE_NONE && process->entry == entry &&
				 !process->is_stuck &&
				 (role == ROLE_NONE || (process->role == role && !process->is_leaving));
	return count;
}

bool
shared_has_worker(int pid)
{
	foreach_process (process)
		if (process->role == ROLE_WORKER && process->pid == pid && !process->is_stuck)
			return true;
	return false;
}

/* Failures count only in a row. */
void
shared_note_progress(JobEntry *entry)
{
	entry->completed_tasks++;
	entry->leader_failures = entry->worker_failures = 0;
}

void
shared_wake_processes(const JobEntry *entry, Role role)
{
	foreach_process (process)
		if (process->role == role && process->entry == entry && process->latch != NULL &&
			process->latch != MyLatch)
			SetLatch(process->latch);
}

void
shared_wake_supervisor(void)
{
	if (shared->supervisor != NULL)
		SetLatch(shared->supervisor);
}

void
shared_request_visit(Oid database, TimestampTz due)
{
	Visit *place = NULL;

	for (Visit *visit = shared->visits; visit < shared->visits + MAX_VISITS; visit++)
		if (visit->database == database ||
			(place == NULL && !OidIsValid(visit->database)))
			place = visit;

	if (place == NULL)
		shared->visit_all |= due <= GetCurrentTimestamp();
	else if (place->database != database || due < place->due)
		*place = (Visit){database, due};
	shared_wake_supervisor();
}

/* Free a slot.  If its process failed, another is started, after a while. */
void
shared_release_process(Process *process, bool ended_well)
{
	JobEntry *entry = process->entry;
	TimestampTz now = GetCurrentTimestamp();
	bool was_replaced = process->is_stuck;

	if (process->role == ROLE_LEADER && !was_replaced)
	{
		entry->wanted = 0;
		entry->queue.dispatcher_pid = 0;
		entry->needs_leader |= !ended_well;
		if (!ended_well)
			entry->next_leader_at = TimestampTzPlusMilliseconds(
				now, fault_delay_ms(entry->leader_failures++));
	}
	else if (process->role == ROLE_WORKER && !ended_well)
		entry->next_worker_at =
			TimestampTzPlusMilliseconds(now, fault_delay_ms(entry->worker_failures++));

	if (entry != NULL && !ended_well)
		entry->left_sessions = true;

	/* The clerk finds out if it could not connect, as when its role was dropped. */
	if (!ended_well)
		shared_request_visit(process->database, TimestampTzPlusMilliseconds(
													now, entry ? 1000 : CLERK_RETRY_MS));

	process->role = ROLE_NONE;
	shared_wake_processes(entry, ROLE_LEADER);
	shared_wake_processes(entry, ROLE_WORKER);
	shared_wake_supervisor();
}

static void
copy_clipped(char *out, const char *text, int size)
{
	strlcpy(out, text, pg_mbcliplen(text, (int) strlen(text), size - 1) + 1);
}

/* In a flood of alerts, an event takes the place of a mail; the rest is in the log. */
static Notice *
place_for_notice(bool to_record)
{
	Notice *place = NULL;

	for (Notice *notice = shared->notices; notice < shared->notices + MAX_NOTICES;
		 notice++)
		if (!notice->to_record && !notice->to_mail)
			return notice;
		else if (!notice->to_record && to_record)
			place = notice;
	return place;
}

void
shared_post_notice(Oid database, int64 job_id, const char *kind, const char *message,
				   const char *detail, bool to_record)
{
	Notice *notice = place_for_notice(to_record);

	if (notice != NULL)
	{
		*notice = (Notice){true, to_record, database, job_id};
		copy_clipped(notice->kind, kind, sizeof(notice->kind));
		copy_clipped(notice->message, message, sizeof(notice->message));
		copy_clipped(notice->detail, detail ? detail : "", sizeof(notice->detail));
	}
	if (to_record)
		shared_request_visit(database, 0);
	shared_wake_supervisor();
}

/* No clerk will ever see to its jobs.  Their notices are still mailed. */
void
shared_forget_database(Oid database)
{
	foreach_entry (entry)
		if (entry->database == database)
		{
			entry->slot_server = InvalidOid;
			entry->left_sessions = false;
		}
	for (Notice *notice = shared->notices; notice < shared->notices + MAX_NOTICES;
		 notice++)
		if (notice->database == database)
			notice->to_record = false;
}

/* The background worker slots that our leaders, workers and clerk can have. */
int
shared_capacity(void)
{
	int capacity = max_worker_processes;

	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		const PGPROC *proc = &ProcGlobal->allProcs[i];
		bool is_ours = false;

		/* On 15 the pid outlives its process; the latch's owner does not. */
		if (proc->procLatch.owner_pid == 0 ||
			proc->procgloballist != &ProcGlobal->bgworkerFreeProcs)
			continue;
		foreach_process (process)
			is_ours |= process->role != ROLE_NONE && process->pid == proc->pid &&
					   !process->is_stuck;
		capacity -= !is_ours;
	}
	return capacity;
}

/* NULL if there is no room. */
static JobEntry *
enter_job(const Job *job)
{
	JobEntry *found = shared_find_entry(job->id);

	if (found != NULL)
		return found;
	foreach_entry (entry)
		if (!OidIsValid(entry->database))
		{
			*entry = (JobEntry){MyDatabaseId, job->id, job->owner, ++shared->counter};
			return entry;
		}
	return NULL;
}

/* Ask for a leader; false if that has to wait until other jobs have finished. */
bool
registry_add_job(const Job *job)
{
	JobEntry *entry;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if ((entry = enter_job(job)) != NULL)
	{
		entry->owner = job->owner;
		entry->needs_leader = true;
		shared_wake_processes(entry, ROLE_LEADER);
	}
	shared_wake_supervisor();
	LWLockRelease(shared->lock);
	return entry != NULL;
}

/* The job has a slot on that server, or is going to; with InvalidOid, it has none. */
void
registry_note_slot(const Job *job, Oid server)
{
	JobEntry *entry;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if ((entry = enter_job(job)) != NULL)
		entry->slot_server = server;
	LWLockRelease(shared->lock);
}

void
registry_request_visit(long delay_ms)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	shared_request_visit(MyDatabaseId,
						 TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay_ms));
	LWLockRelease(shared->lock);
}

static void
end_transaction(XactEvent event, void *argument)
{
	if (jobs_to_start == NIL && held_entries == NIL && !visit_wanted)
		return;

	/* Nobody would be there to wake the supervisor at COMMIT PREPARED. */
	if (event == XACT_EVENT_PRE_PREPARE)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has started or changed a load"),
				errhint("Commit it in the ordinary way."));
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT)
		return;

	/* Whether a held job is to run again is for the clerk to read in the tables. */
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	foreach_ptr (JobEntry, entry, held_entries)
	{
		entry->holds--;
		entry->needs_leader = false;
		entry->next_leader_at = entry->next_worker_at = 0;
		entry->leader_failures = entry->worker_failures = 0;
		visit_wanted = true;
	}
	LWLockRelease(shared->lock);

	foreach_ptr (JobToStart, start, event == XACT_EVENT_COMMIT ? jobs_to_start : NIL)
	{
		/* Should a savepoint have undone the job, the clerk takes the note back. */
		registry_note_slot(&start->job, start->slot_server);
		visit_wanted |= !registry_add_job(&start->job) || OidIsValid(start->slot_server);
	}
	if (visit_wanted)
		registry_request_visit(0);
	ConditionVariableBroadcast(&shared->job_changed);

	jobs_to_start = held_entries = NIL;
	visit_wanted = false;
}

void
registry_start_at_commit(const Job *job)
{
	Stream *stream = stream_get(job->id);
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);
	JobToStart *start = palloc(sizeof(JobToStart));

	*start = (JobToStart){*job, stream ? stream->server : InvalidOid};
	jobs_to_start = lappend(jobs_to_start, start);
	MemoryContextSwitchTo(old);
}

void
registry_visit_at_commit(void)
{
	visit_wanted = true;
}

/* Stop a job's processes, and keep them stopped until this transaction ends. */
void
registry_hold_job(const Job *job)
{
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);
	JobEntry *entry;

	/* Make room in the list first: a hold that it does not know of would never end. */
	held_entries = lappend(held_entries, NULL);
	MemoryContextSwitchTo(old);

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if ((entry = llast(held_entries) = enter_job(job)) != NULL)
		entry->holds++;
	else
		held_entries = list_delete_last(held_entries);
	shared_wake_supervisor();
	LWLockRelease(shared->lock);

	/* One that will not die is shut out by the claims that we take from it. */
	for (int waited = 0; entry != NULL && waited < HOLD_PATIENCE_MS;
		 waited += HOLD_POLL_MS)
	{
		int running;

		LWLockAcquire(shared->lock, LW_SHARED);
		running = shared_count_processes(entry, ROLE_NONE);
		LWLockRelease(shared->lock);
		if (running == 0)
			break;
		progress_sleep(HOLD_POLL_MS);
	}
}

/*
 * Sleep until some job has changed state, or time is up.  The first call returns at
 * once, so that the caller can look without missing a change.
 */
void
registry_await_change(long timeout_ms)
{
	(void) ConditionVariableTimedSleep(&shared->job_changed, timeout_ms,
									   WaitEventExtensionNew("BulkloadJob"));
}

bool
registry_is_available(void)
{
	return shared != NULL;
}

/* How many workers a job could have if it were the only one. */
int
registry_free_workers(void)
{
	int free;

	LWLockAcquire(shared->lock, LW_SHARED);
	free = shared_capacity() - 1;
	LWLockRelease(shared->lock);
	return settings.max_workers > 0 ? Min(free, settings.max_workers) : free;
}

void
registry_install(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_shared_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_shared_memory;
	RegisterXactCallback(end_transaction, NULL);
}
