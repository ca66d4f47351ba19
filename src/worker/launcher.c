/*
 * launcher.c
 *		The supervisor's sharing out of background worker slots.
 *
 * Jobs are admitted in order of arrival, and only while each can have a leader and
 * a worker; leaders alone could otherwise fill every slot.  The remaining slots go
 * round the admitted jobs in turn.  A worker beyond its job's share leaves after
 * its task.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "settings.h"
#include "worker/supervisor.h"

/* Slots may come free without anybody telling us. */
#define RETRY_MS 200

/* Per slot, until its process has taken it up. */
static BackgroundWorkerHandle **handles;

/* What an earlier supervisor launched may never start, and we would not be told. */
void
launcher_begin(void)
{
	handles =
		MemoryContextAllocZero(TopMemoryContext, sizeof(void *) * max_worker_processes);
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	foreach_process (process)
		if (process->pid == 0)
			process->role = ROLE_NONE;
	LWLockRelease(shared->lock);
}

/* Take back the slots of processes that never started. */
void
launcher_reap(void)
{
	for (int slot = 0; slot < max_worker_processes; slot++)
	{
		Process *process = &shared->processes[slot];
		bool starting = process->role != ROLE_NONE && process->pid == 0;
		pid_t pid;

		if (handles[slot] == NULL ||
			(starting && GetBackgroundWorkerPid(handles[slot], &pid) != BGWH_STOPPED))
			continue;
		if (starting)
			shared_release_process(process, false);
		pfree(handles[slot]);
		handles[slot] = NULL;
	}
}

/* False if the server has no slot free. */
bool
launcher_start(Role role, Oid database, JobEntry *entry)
{
	BackgroundWorker worker = {.bgw_flags = BGWORKER_SHMEM_ACCESS |
											BGWORKER_BACKEND_DATABASE_CONNECTION,
							   .bgw_start_time = BgWorkerStart_RecoveryFinished,
							   .bgw_restart_time = BGW_NEVER_RESTART,
							   .bgw_library_name = "bulkload",
							   .bgw_notify_pid = MyProcPid};
	Assignment assignment = {0, ++shared->counter};
	MemoryContext old;
	Process *process;
	bool registered;

	while (assignment.slot < max_worker_processes &&
		   (shared->processes[assignment.slot].role != ROLE_NONE ||
			handles[assignment.slot] != NULL))
		assignment.slot++;
	if (assignment.slot == max_worker_processes)
		return false;

	snprintf(worker.bgw_function_name, BGW_MAXLEN, "bulkload_%s_main", role_names[role]);
	snprintf(worker.bgw_type, BGW_MAXLEN, "bulkload %s", role_names[role]);
	if (entry != NULL)
		snprintf(worker.bgw_name, BGW_MAXLEN, "%s for job " INT64_FORMAT, worker.bgw_type,
				 entry->job_id);
	else
		strlcpy(worker.bgw_name, worker.bgw_type, BGW_MAXLEN);
	memcpy(worker.bgw_extra, &assignment, sizeof(assignment));

	old = MemoryContextSwitchTo(TopMemoryContext);
	registered = RegisterDynamicBackgroundWorker(&worker, &handles[assignment.slot]);
	MemoryContextSwitchTo(old);
	if (!registered)
		return false;

	process = &shared->processes[assignment.slot];
	*process = (Process){role, assignment.ticket, database, entry,
						 .heartbeat_at = GetCurrentTimestamp()};
	progress_init(&process->progress);
	return true;
}

static bool
is_in_use(const JobEntry *entry)
{
	foreach_process (process)
		if (process->role != ROLE_NONE && process->entry == entry)
			return true;
	return entry->needs_leader || entry->holds > 0 || OidIsValid(entry->slot_server) ||
		   entry->left_sessions;
}

static int
by_arrival(const ListCell *left, const ListCell *right)
{
	return ((JobEntry *) lfirst(left))->arrival < ((JobEntry *) lfirst(right))->arrival ?
			   -1 :
			   1;
}

/* The jobs that have a leader, then as many as may get one. */
static List *
admit_jobs(TimestampTz now, int most, TimestampTz *wake_at)
{
	List *admitted = NIL;
	List *waiting = NIL;

	foreach_entry (entry)
	{
		if (!OidIsValid(entry->database))
			continue;
		entry->share = 0;
		if (!is_in_use(entry))
			entry->database = InvalidOid;
		else if (entry->holds > 0)
			continue;
		else if (shared_count_processes(entry, ROLE_LEADER) > 0)
			admitted = lappend(admitted, entry);
		else if (entry->needs_leader && entry->next_leader_at > now)
			wake_by(wake_at, entry->next_leader_at);
		else if (entry->needs_leader && shared_count_processes(entry, ROLE_NONE) == 0)
			waiting = lappend(waiting, entry);
	}

	list_sort(admitted, by_arrival);
	list_sort(waiting, by_arrival);
	if (waiting != NIL)
		wake_by(wake_at, TimestampTzPlusMilliseconds(now, RETRY_MS));
	return list_concat(admitted,
					   list_truncate(waiting, Max(most - list_length(admitted), 0)));
}

/* Workers that linger between two phases keep their places, if nobody else needs them. */
static int
demand(const JobEntry *entry)
{
	return Max(entry->wanted, shared_count_processes(entry, ROLE_WORKER));
}

static void
share_out(const List *jobs, int pool)
{
	for (bool given = true; given;)
	{
		given = false;
		foreach_ptr (JobEntry, entry, jobs)
			if (pool > 0 && entry->share < Max(demand(entry), 1))
			{
				entry->share++;
				pool--;
				given = true;
			}
	}
}

static void
start_leader(JobEntry *entry)
{
	if (!launcher_start(ROLE_LEADER, entry->database, entry))
		return;
	entry->needs_leader = false;
	entry->snapshot_fault = 0;
	entry->next_worker_at = 0;
}

static void
start_workers(JobEntry *entry, int pool, TimestampTz now, TimestampTz *wake_at)
{
	int missing =
		Min(entry->share, entry->wanted) - shared_count_processes(entry, ROLE_WORKER);

	foreach_process (process)
		pool -= process->role == ROLE_WORKER && !process->is_stuck;
	for (; missing > 0 && pool > 0 && entry->next_worker_at <= now; missing--, pool--)
		if (!launcher_start(ROLE_WORKER, entry->database, entry))
			break;
	if (missing > 0)
		wake_by(wake_at, entry->next_worker_at > now ?
							 entry->next_worker_at :
							 TimestampTzPlusMilliseconds(now, RETRY_MS));
}

/* "reserved" slots are to be left free for others. */
void
launcher_schedule(TimestampTz now, int reserved, TimestampTz *wake_at)
{
	int capacity = shared_capacity();
	int most_workers = settings.max_workers > 0 ? settings.max_workers : capacity;
	List *jobs = admit_jobs(now, Min(capacity / 2, most_workers), wake_at);
	int pool = Min(capacity - list_length(jobs) - reserved, most_workers);

	share_out(jobs, pool);
	foreach_ptr (JobEntry, entry, jobs)
		if (shared_count_processes(entry, ROLE_LEADER) == 0)
			start_leader(entry);
		else
			start_workers(entry, pool, now, wake_at);
}
