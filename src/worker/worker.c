/*
 * worker.c
 *		A worker: claim a task, do it, and again, until there is none.
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "shard/shard.h"
#include "util/json.h"
#include "worker/following.h"
#include "worker/process.h"
#include "worker/tasks.h"

/* Long enough to bridge the leader's work between two phases of a small job. */
#define LINGER_MS 200
#define APPLIER_LINGER_MS 3000

/* Before a task this long, the source's snapshot is let go of. */
#define LONG_TASK_BYTES (INT64CONST(32) * 1024 * 1024)

PGDLLEXPORT void bulkload_worker_main(Datum argument);

static TaskHandler *const handlers[] = {[TASK_PREPARE] = run_prepare,
										[TASK_READ] = run_read,
										[TASK_SEAL] = run_seal,
										[TASK_INDEX] = run_index,
										[TASK_SEQUENCES] = run_sequences,
										[TASK_KEY] = run_key,
										[TASK_FOREIGN_KEY] = run_foreign_key,
										[TASK_APPLY] = run_apply,
										[TASK_FINISH] = run_finish};

/* The task that this worker holds, for its error handler. */
static Task *claimed;

/* Is the table over its own limit of workers, now that we have joined them? */
static bool
table_is_crowded(const JobTable *table)
{
	int64 most = json_int(table->options, "workers", 0);

	return most > 0 &&
		   task_count_running(table_lock(table->job_id, table->number)) > most;
}

static Task *
claim_task(void)
{
	static bool is_first = true;
	List *crowded = NIL;
	Task *task;

	for (;;)
	{
		transaction_begin();
		task = task_claim(my_job_id(), crowded);
		if (task == NULL || !table_is_crowded(table_get(task->job_id, task->table_no)))
			break;
		crowded = lappend_int(crowded, task->table_no);
		transaction_abort();
	}

	/* A task that crashes the server at once must still count as tried. */
	if (task != NULL && (is_first || task->failures > 0))
		ForceSyncCommit();
	is_first &= task == NULL;

	progress_task(task ? task->id : 0);
	transaction_commit();
	return task;
}

static void
announce(bool more_tasks)
{
	JobEntry *entry = me->entry;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	shared_note_progress(entry);
	if (more_tasks)
		shared_wake_processes(entry, ROLE_WORKER);
	if (more_tasks && entry->wanted < entry->most_workers)
		shared_wake_processes(entry, ROLE_LEADER);
	LWLockRelease(shared->lock);
}

static void
run_task(Task *task)
{
	bool more_tasks;
	JobTable *table;
	Job *job;

	if (!me->entry->is_reading ||
		(task->kind != TASK_READ && task->weight > LONG_TASK_BYTES))
		process_disconnect();

	transaction_begin();
	job = job_get(task->job_id);
	table = table_get(task->job_id, task->table_no);
	if (job == NULL || table == NULL)
		process_exit(true);
	if (task->kind == TASK_APPLY)
		shard_settle(table->target);
	else if (task->kind != TASK_READ || task->attempt > 1)
		citus_settle(table->target);
	handlers[task->kind](job, table, task);
	task_complete(task);
	more_tasks = steps_advance(job, table_lock(task->job_id, task->table_no));
	transaction_commit();

	progress_task(0);
	announce(more_tasks);
}

/* Is this worker one too many for its job's share, or for the work that is left? */
static bool
should_leave(bool is_idle)
{
	JobEntry *entry = me->entry;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	me->is_leaving = shared_count_processes(entry, ROLE_LEADER) == 0 ||
					 me->is_applier != (entry->queue.dispatcher_pid != 0) ||
					 shared_count_processes(entry, ROLE_WORKER) >
						 Min(entry->share, is_idle ? entry->wanted : entry->most_workers);
	LWLockRelease(shared->lock);
	return me->is_leaving;
}

/* False if there is none. */
static bool
do_next_task(void)
{
	if ((claimed = claim_task()) == NULL)
		return false;
	run_task(claimed);
	claimed = NULL;
	return true;
}

static void
work(void)
{
	TimestampTz idle_since = 0;

	while (!should_leave(
		idle_since != 0 &&
		TimestampDifferenceExceeds(idle_since, GetCurrentTimestamp(),
								   me->is_applier ? APPLIER_LINGER_MS : LINGER_MS)))
	{
		process_reset_memory();
		if (me->is_applier ? follow_apply_next() : do_next_task())
		{
			idle_since = 0;
			continue;
		}

		if (idle_since == 0)
		{
			idle_since = GetCurrentTimestamp();
			progress_activity("idle");
			pgstat_report_activity(STATE_IDLE, NULL);
			LWLockAcquire(shared->lock, LW_SHARED);
			shared_wake_processes(me->entry, ROLE_LEADER);
			LWLockRelease(shared->lock);
		}
		progress_sleep(LINGER_MS);
	}
}

void
bulkload_worker_main(Datum argument)
{
	Job *job;

	process_begin();

	me->is_applier = me->entry->queue.dispatcher_pid != 0;
	transaction_begin();

	/*
	 * A checkpoint that a crash takes back goes together with its rows, unless those are
	 * on the nodes of Citus.  The leader's commits, which users act on, wait for all that
	 * came before.
	 */
	if (!me->is_applier && !citus_serves_job(my_job_id()))
		SetConfigOption("synchronous_commit", "off", PGC_USERSET, PGC_S_OVERRIDE);
	if ((job = job_get(my_job_id())) == NULL)
		process_exit(true);
	process_adopt_settings(job);
	transaction_commit();

	PG_TRY();
	{
		work();
	}
	PG_CATCH();
	{
		if (claimed == NULL)
			PG_RE_THROW();
		recover_task(claimed, process_catch());
	}
	PG_END_TRY();
	process_exit(true);
}
