/*
 * recovery.c
 *		What becomes of a task that did not complete.
 */
#include "postgres.h"

#include "catalog/event.h"
#include "settings.h"
#include "util/fault.h"
#include "worker/control.h"
#include "worker/process.h"
#include "worker/tasks.h"

/* With this many failed batches, reading the rest of a table would tell nothing new. */
#define MOST_FAILED_BATCHES 20

ErrorData *
error_about_table(const JobTable *table, ErrorData *error)
{
	error->message =
		psprintf("could not load %s: %s", table_target_name(table), error->message);
	return error;
}

static char *
describe_task(const JobTable *table, const Task *task)
{
	if (task->kind == TASK_READ)
		return psprintf("segment " INT64_FORMAT " of %s", task->segment_id,
						table->source_name);
	return psprintf("a task of %s", table_target_name(table));
}

static void
fail_task(const Task *task, ErrorData *error)
{
	JobTable *table = table_get(task->job_id, task->table_no);
	FaultKind kind = fault_kind(error);

	if (task->kind == TASK_READ && table->transport == TRANSPORT_FDW &&
		error->hint == NULL)
		error->hint =
			"An error inside the wrapper ends its scan, so max_errors cannot set the row "
			"aside.  Mend the source, or declare the column as text in the foreign table.";
	if (!task_fail(task, error_about_table(table, error)))
		return;

	table = table_lock(task->job_id, task->table_no);
	if (table->error == NULL)
	{
		table->error = fault_to_json(error);
		table_save(table);
	}
	if (kind == FAULT_DISK_FULL || kind == FAULT_SOURCE_AWAY)
		task_halt(task->job_id, -1);
	else if ((kind == FAULT_LASTING && !fault_blames_row(error)) ||
			 task->kind == TASK_APPLY || task_count_failed(table) >= MOST_FAILED_BATCHES)
		task_halt(task->job_id, task->table_no);
	event_insert(task->job_id,
				 task->kind == TASK_READ ? "segment_failed" : "table_failed",
				 error->message, control_describe_error(error));
}

static void
retry_task(const Task *task, ErrorData *error)
{
	long delay = fault_delay_ms(task->failures);

	if (task->failures + 1 >= settings.max_attempts)
	{
		error->message =
			psprintf("%s (tried %d times)", error->message, task->failures + 1);
		fail_task(task, error);
	}
	else if (task_retry(task, true, delay))
		event_insert(
			task->job_id, "retry",
			psprintf("%s: %s",
					 describe_task(table_get(task->job_id, task->table_no), task),
					 error->message),
			psprintf("It is queued again from its last checkpoint, for attempt %d of %d.",
					 task->failures + 2, settings.max_attempts));
}

/* For a task whose worker is gone without a word. */
void
recover_abandoned_task(const Task *task, const char *what_happened)
{
	retry_task(
		task,
		fault_make(
			ERRCODE_ADMIN_SHUTDOWN, what_happened,
			"See the events and the server log for the cause, then resume the job."));
}

/* Note that the source does not answer; returns whether it is still being waited for. */
bool
recover_source_away(int64 job_id, ErrorData *error)
{
	if (job_source_away_too_long(job_id))
	{
		error->hint =
			"It was waited for as long as bulkload.reconnect_timeout allows.  Resume the "
			"job when it is back.";
		return false;
	}
	if (!event_is_latest(job_id, "source_away"))
		event_insert(job_id, "source_away", error->message,
					 "It is tried again for up to bulkload.reconnect_timeout.");
	return true;
}

/* The leader does what it takes, and the task is not to blame. */
static void
ask_for_new_snapshot(const Task *task, const ErrorData *error)
{
	if (!task_retry(task, false, 0))
		return;
	if (error->sqlerrcode == ERRCODE_WORK_TABLE_LOST)
	{
		JobTable *table = table_lock(task->job_id, task->table_no);

		task_halt(task->job_id, task->table_no);
		table->step = STEP_PLANNING;
		table_save(table);
	}
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	me->entry->snapshot_fault = error->sqlerrcode;
	LWLockRelease(shared->lock);
}

/* A worker's last act. */
void
recover_task(const Task *task, ErrorData *error)
{
	FaultKind kind = fault_kind(error);
	bool waits;

	me->can_yield = false;
	transaction_begin();
	if (job_get(task->job_id) == NULL || table_get(task->job_id, task->table_no) == NULL)
		process_exit(true);

	/* The job's row is never locked while a task's is. */
	waits = kind == FAULT_SOURCE_AWAY && recover_source_away(task->job_id, error);
	transaction_next();

	if (waits || (me->must_yield && error->sqlerrcode == ERRCODE_QUERY_CANCELED))
		(void) task_retry(task, false, 0);
	else if (kind == FAULT_SNAPSHOT)
		ask_for_new_snapshot(task, error);
	else if (kind == FAULT_PASSING)
		retry_task(task, error);
	else
		fail_task(task, error);
	transaction_commit();

	/* Ending badly holds back the next worker for a while. */
	process_exit(!waits && kind != FAULT_SNAPSHOT);
}
