/*
 * leader.c
 *		A job's leader: holds its snapshots, asks for workers, moves it along.
 *
 *		reading		some table still needs the source
 *		indexing	none does; the snapshots are released
 *		checking	foreign keys are checked and sequences measured	  \ copy and
 *		publishing	the leader swaps the tables in					  / replace
 *		applying	waves of tables are applied						  the other modes
 *		finishing	work tables are dropped, and targets analyzed
 *		following	the source's changes are applied; see dispatcher.c
 *
 * The phase survives a crash.  From "indexing" on, it changes when no task is left.
 * A leader that meets any trouble records it and exits; its successor begins as it
 * would after a crash.
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/timestamp.h"

#include "catalog/event.h"
#include "settings.h"
#include "source/sessions.h"
#include "target/inspect.h"
#include "target/sequence.h"
#include "util/fault.h"
#include "worker/control.h"
#include "worker/following.h"
#include "worker/owner.h"
#include "worker/process.h"
#include "worker/tasks.h"

#define TICK_MS 100
#define WATCH_EVERY_MS 1000
#define ALERT_AT_FAILURE 3

PGDLLEXPORT void bulkload_leader_main(Datum argument);

/* Has this leader got as far as holding what it needs on the sources? */
static bool has_taken_over;

/* Ends the process if the job is not one to run. */
static Job *
runnable(Job *job)
{
	if (job == NULL || !job_is_runnable(job))
		process_exit(true);
	return job;
}

static void
end_in_failure(const ErrorData *error)
{
	control_fail(runnable(job_lock(my_job_id())), error);
	transaction_commit();
	process_exit(true);
}

/* What is applied shows a snapshot that is gone, and the rest must not show another. */
static void
refuse_to_read_again(const Job *job)
{
	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->step <= STEP_READING && table->error == NULL)
		{
			table->error = fault_to_json(error_about_table(
				table,
				fault_make(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
						   "its rows are lost, and the job has applied too much to read "
						   "them again",
						   "Take it out with bulkload_skip(), or cancel the job.")));
			table_save(table);
		}
}

/*
 * pg_upgrade keeps the OIDs of relations and types, but not those of constraints, which
 * our tasks name.  Nor does it keep the stored form of defaults and checks, so a target
 * that has any looks altered, and may well be.
 */
static void
adapt_to_upgrade(Job *job)
{
	task_delete_kind(job->id, TASK_FOREIGN_KEY);
	if (job->phase == PHASE_CHECKING)
		job_set_phase(job, PHASE_INDEXING);

	if (!mode_publishes(job->mode) || job_has_applied(job->id))
		return;
	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->step != STEP_PLANNING && table->error == NULL &&
			get_rel_name(table->target) != NULL &&
			strcmp(target_inspect(table->target)->layout_print, table->target_print) != 0)
		{
			table->step = STEP_PLANNING;
			table_save(table);
		}
}

/* This start is counted before anything is tried, so that one that crashes counts too. */
static void
take_over(void)
{
	Job *job;

	transaction_begin();
	job = runnable(job_lock(my_job_id()));
	process_adopt_settings(job);
	if (job->failures >= settings.max_attempts)
		end_in_failure(fault_make(
			ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			psprintf("the job started over %d times without progress", job->failures),
			"See its events and the server log for the cause, then resume it."));

	if (job->state == JOB_QUEUED)
		job_set_state(job, JOB_RUNNING, NULL);
	else if (!event_is_latest(job->id, "source_away") &&
			 !event_is_latest(job->id, "source_locked"))
		event_insert(job->id, "job_recovered", "a new leader has taken over",
					 psprintf("The job goes on %s, from its last checkpoints.",
							  phase_names[job->phase]));
	job->failures++;
	job_save(job);
	table_renumber_servers(job->id);
	if (job_note_cluster(job->id))
		adapt_to_upgrade(job);
	foreach_ptr (Task, task, task_list_running(job->id))
		recover_abandoned_task(task, "it was interrupted");
	transaction_next();

	owner_check_job(job);
	if (job_has_applied(job->id))
		refuse_to_read_again(job);
	else if (table_earliest_step(job->id) <= STEP_READING)
	{
		epoch_open(job);
		job_set_phase(job, PHASE_READING);
		job_source_is_back(job->id);
	}
	transaction_commit();
	has_taken_over = true;
}

static bool
has_worker(const Task *task)
{
	bool found;

	LWLockAcquire(shared->lock, LW_SHARED);
	found = shared_has_worker(task->pid);
	LWLockRelease(shared->lock);
	return found;
}

/* A worker that has finished its task and left meanwhile has moved the claim on. */
static void
recover_lost_workers(const Job *job)
{
	foreach_ptr (Task, task, task_list_running(job->id))
		if (!has_worker(task))
		{
			foreach_ptr (Source, source, process_sources())
				sessions_terminate(source, job->id, task->pid);
			recover_abandoned_task(task,
								   psprintf("its worker %d was terminated", task->pid));
			transaction_next();
		}
}

static void
note_progress(Job *job)
{
	static uint64 seen;
	static bool is_first = true;
	uint64 completed = me->entry->completed_tasks;

	if (!is_first && completed != seen && (job->failures > 0 || job->source_is_away))
	{
		job = runnable(job_lock(job->id));
		job->failures = 0;
		job_save(job);
		job_source_is_back(job->id);

		/* Hold no row lock while waiting for a source. */
		transaction_next();
	}
	seen = completed;
	is_first = false;
}

/* The job as it is now.  Ends the process if it is not to run. */
Job *
leader_check_in(void)
{
	Job *job = runnable(job_get(my_job_id()));

	note_progress(job);
	return job;
}

static void
raise_snapshot_fault(void)
{
	int sqlstate = me->entry->snapshot_fault;

	if (sqlstate != 0)
		ereport(ERROR, errcode(sqlstate),
				errmsg_internal("%s", sqlstate == ERRCODE_SOURCE_LOCKED ?
										  "a lock on the source holds up the workers" :
									  sqlstate == ERRCODE_WORK_TABLE_LOST ?
										  "a work table was rewritten or dropped" :
										  "a worker could not import the snapshot"));
}

static void
watch_sources(Job *job)
{
	static TimestampTz last;
	int interval = settings.heartbeat_timeout > 0 ?
					   Min(settings.heartbeat_timeout / 4, WATCH_EVERY_MS) :
					   WATCH_EVERY_MS;
	bool all_read = table_earliest_step(job->id) > STEP_READING;

	if (last == 0)
		last = GetCurrentTimestamp();
	if (all_read)
	{
		process_disconnect();
		job_set_phase(job, PHASE_INDEXING);
	}
	else if (TimestampDifferenceExceeds(last, GetCurrentTimestamp(), interval))
	{
		epoch_watch(job);
		last = GetCurrentTimestamp();
	}
}

static void
begin_checking(Job *job)
{
	key_checks_enqueue(job);
	task_delete_kind(job->id, TASK_SEQUENCES);
	foreach_ptr (JobTable, table, table_list(job->id))
		if (sequence_feeds(table->target) != NIL)
			task_add(table, TASK_SEQUENCES, InvalidOid, InvalidOid, 0);
	job_set_phase(job, PHASE_CHECKING);
}

static void
fail_with_tables(const List *failed)
{
	ErrorData *error = fault_from_json(((JobTable *) linitial(failed))->error);

	/* A full disk is what the job may recover from by itself. */
	foreach_ptr (JobTable, table, failed)
		if (fault_kind(fault_from_json(table->error)) == FAULT_DISK_FULL)
			error = fault_from_json(table->error);
	if (list_length(failed) > 1)
		error->message = psprintf("%s (and %d more in bulkload.tables)", error->message,
								  list_length(failed) - 1);
	end_in_failure(error);
}

/* No task is pending or running. */
static void
advance_phase(Job *job)
{
	List *failed = table_list_failed(job->id);

	if (failed != NIL)
		fail_with_tables(failed);

	/* Whatever has set a table back, the job must not go on without it. */
	if (table_earliest_step(job->id) < STEP_READY)
	{
		raise_snapshot_fault();
		ereport(ERROR, errcode(ERRCODE_WORK_TABLE_LOST),
				errmsg("a work table was rewritten or dropped"));
	}

	switch (job->phase)
	{
		case PHASE_READING:
		case PHASE_INDEXING:
			if (mode_publishes(job->mode))
				begin_checking(job);
			else
				job_set_phase(job, PHASE_APPLYING);
			break;
		case PHASE_CHECKING:
			if (key_checks_removed_rows(job))
				begin_checking(job);
			else
				job_set_phase(job, PHASE_PUBLISHING);
			break;
		case PHASE_PUBLISHING:
			publish_job(job->id);
			job_set_phase(job, PHASE_FINISHING);
			break;
		case PHASE_APPLYING:
			if (!apply_next_wave(job))
				job_set_phase(job, PHASE_FINISHING);
			break;
		case PHASE_FINISHING:
			job = runnable(job_lock(job->id));
			if (stream_get(job->id) != NULL)
			{
				control_begin_following(job);
				break;
			}
			control_complete(job);
			transaction_commit();
			process_exit(true);
		case PHASE_FOLLOWING:
			transaction_commit();
			follow_dispatch();
	}
}

static void
ask_for_workers(const Job *job, int tasks)
{
	JobEntry *entry = me->entry;
	int wanted = Min(job->workers, tasks);

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (wanted != entry->wanted)
		shared_wake_supervisor();
	if (wanted > entry->wanted)
		shared_wake_processes(entry, ROLE_WORKER);
	if (job->max_rate != entry->max_rate)
		entry->paid_until = 0;
	entry->wanted = wanted;
	entry->most_workers = job->workers;
	entry->max_rate = job->max_rate;
	entry->is_reading = job->phase == PHASE_READING;
	LWLockRelease(shared->lock);
}

/* Returns whether there are tasks to wait for. */
static bool
tick(void)
{
	Job *job;
	int tasks;

	transaction_begin();
	job = leader_check_in();
	raise_snapshot_fault();
	recover_lost_workers(job);

	/* Counted first: once there are none, no worker can change what is seen below. */
	tasks = task_count_runnable(job->id, job->workers);
	if (job->phase == PHASE_READING)
		watch_sources(job);
	ask_for_workers(job, tasks);
	if (tasks == 0)
		advance_phase(job);
	else
		progress_activity("%s", phase_names[job->phase]);
	transaction_commit();
	return tasks > 0;
}

static void
lead(void)
{
	take_over();
	for (;;)
	{
		process_reset_memory();
		if (tick())
			progress_sleep(TICK_MS);
	}
}

/* Leader after leader has found no room even to record that the job has failed. */
static void
alert_without_writing(const ErrorData *error)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (me->entry->leader_failures == ALERT_AT_FAILURE)
		shared_post_notice(
			MyDatabaseId, my_job_id(), "intervention_needed", error->message,
			"Make room on the disk.  The job then goes on by itself.", true);
	LWLockRelease(shared->lock);
}

static void
recover_job(ErrorData *error)
{
	FaultKind kind = fault_kind(error);
	bool is_locked = error->sqlerrcode == ERRCODE_SOURCE_LOCKED;
	Job *job;

	/* A pooler takes the connection even if the source is down, and drops it later. */
	if (!has_taken_over && error->sqlerrcode == ERRCODE_CONNECTION_FAILURE)
		kind = FAULT_SOURCE_AWAY;
	if (kind == FAULT_DISK_FULL)
		alert_without_writing(error);

	transaction_begin();
	job = runnable(job_lock(my_job_id()));
	if (kind == FAULT_SOURCE_AWAY ? !recover_source_away(job->id, error) :
									kind != FAULT_SNAPSHOT && kind != FAULT_PASSING)
		end_in_failure(error);

	/* Waiting for the source uses up no attempts. */
	if (kind == FAULT_SOURCE_AWAY || is_locked)
	{
		job->failures = Max(job->failures - 1, 0);
		job_save(job);
	}
	else if (job->failures >= settings.max_attempts)
		end_in_failure(error);

	if (is_locked && !event_is_latest(job->id, "source_locked"))
		event_insert(
			job->id, "source_locked", "a lock on a source table holds up the job",
			"The job has given up its own locks, and goes on when it can take them again.");
	else if (!is_locked && kind != FAULT_SOURCE_AWAY)
		event_insert(job->id, "retry", error->message,
					 "The job starts over from its last checkpoints.");
	task_release_running(job->id);
	transaction_commit();
	process_exit(false);
}

void
bulkload_leader_main(Datum argument)
{
	process_begin();
	PG_TRY();
	{
		lead();
	}
	PG_CATCH();
	{
		recover_job(process_catch());
	}
	PG_END_TRY();
}
