/*
 * task.c
 *		The queue: rows of bulkload.task.
 *
 *		waiting -> pending -> running -> complete
 *					 ^  |		|  |
 *					 |  v		|  v
 *					halted		| failed
 *					 ^----------+
 *
 * Every state survives a crash.  "waiting" is a read whose work tables do not
 * exist yet; "halted" is a task of a table that failed for good.  A claim
 * commits at once and raises the attempt number.  Whatever the claimant writes
 * later commits only if that number still stands, so a worker that was given up
 * for dead can do no harm.
 *
 * Lock a task's row before its table's.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "catalog/task.h"
#include "compat.h"
#include "util/fault.h"

static const char *const kind_names[] = {"prepare",	  "read", "seal",		 "index",
										 "sequences", "key",  "foreign key", "apply",
										 "finish",	  NULL};

static void *
task_from_row(const Row *row)
{
	Task *task;

	if (row == NULL)
		return NULL;
	task = palloc0(sizeof(Task));
	task->id = row_int(row, "task_id");
	task->job_id = row_int(row, "job_id");
	task->table_no = (int) row_int(row, "table_no");
	task->kind = catalog_enum(kind_names, row_text(row, "kind"));
	task->attempt = (int) row_int(row, "attempt");
	task->failures = (int) row_int(row, "failures");
	task->pid = (int) row_int(row, "pid");
	task->work_table = row_oid(row, "work_table");
	task->object = row_oid(row, "object");
	task->segment_id = row_int(row, "segment_id");
	task->range.relation = row_text(row, "relation");
	task->range.condition = row_text(row, "condition");
	task->range.first_page = row_count(row, "first_page");
	task->range.end_page = row_count(row, "end_page");
	task->range.open_ended = row_bool(row, "open_ended");
	task->weight = row_int(row, "weight");
	task->quota = row_count(row, "quota");
	task->epoch = (int) row_int(row, "epoch");
	task->rows_read = row_count(row, "rows_read");
	task->rows_loaded = row_count(row, "rows_loaded");
	return task;
}

void
task_add(const JobTable *table, TaskKind kind, Oid work_table, Oid object, int64 weight)
{
	catalog_query("INSERT INTO bulkload.task"
				  " (job_id, table_no, kind, state, work_table, object, weight)"
				  " VALUES ($1, $2, $3, 'pending', $4, $5, $6)",
				  arg_int(table->job_id), arg_int(table->number),
				  arg_text(kind_names[kind]), arg_oid(work_table), arg_oid(object),
				  arg_int(weight));
}

void
task_add_apply(const JobTable *table, Oid work_table, const Range *range, int64 weight)
{
	catalog_query(
		"INSERT INTO bulkload.task"
		" (job_id, table_no, kind, state, work_table, first_page, end_page, weight)"
		" VALUES ($1, $2, 'apply', 'pending', $3, $4, $5, $6)",
		arg_int(table->job_id), arg_int(table->number), arg_oid(work_table),
		arg_count(range->first_page), arg_count(range->end_page), arg_int(weight));
}

/* Book the counts of a table that another table's task has applied. */
void
task_add_applied(const JobTable *table, ApplyCounts counts)
{
	catalog_query("INSERT INTO bulkload.task (job_id, table_no, kind, state, weight,"
				  "                           rows_inserted, rows_updated, rows_deleted)"
				  " VALUES ($1, $2, 'apply', 'complete', $3, $4, $5, $6)",
				  arg_int(table->job_id), arg_int(table->number), arg_int(table->bytes),
				  arg_int(counts.inserted), arg_int(counts.updated),
				  arg_int(counts.deleted));
}

/* Take the job's next task, except from the tables with the given numbers. */
Task *
task_claim(int64 job_id, const List *passed_tables)
{
	return task_from_row(catalog_row(
		"UPDATE bulkload.task"
		" SET state = 'running', attempt = attempt + 1, pid = pg_backend_pid()"
		" WHERE task_id = (SELECT task_id FROM bulkload.task"
		"                  WHERE job_id = $1 AND state = 'pending' AND table_no <> ALL ($2)"
		"                    AND (not_before IS NULL OR not_before <= clock_timestamp())"
		"                  ORDER BY job_id, table_no, task_id"
		"                  LIMIT 1 FOR UPDATE SKIP LOCKED)"
		" RETURNING *",
		arg_int(job_id), arg_ints(passed_tables)));
}

#define STILL_CLAIMED " WHERE task_id = $1 AND attempt = $2 AND state = 'running'"

static void
require_claim(const Task *task, const Row *found)
{
	if (found == NULL)
		ereport(ERROR, errcode(ERRCODE_CLAIM_LOST),
				errmsg("task " INT64_FORMAT " was taken from this worker", task->id));
}

void
task_check_claim(const Task *task)
{
	require_claim(task, catalog_row("SELECT FROM bulkload.task" STILL_CLAIMED,
									arg_int(task->id), arg_int(task->attempt)));
}

/* Store the results; call this in the transaction that did the work. */
void
task_complete(const Task *task)
{
	require_claim(
		task,
		catalog_row(
			"UPDATE bulkload.task"
			" SET state = 'complete', failures = 0, error = NULL,"
			"     epoch = nullif($3, 0), rows_read = $4, rows_loaded = $5,"
			"     bytes_read = bytes_read + $6,"
			"     rows_inserted = $7, rows_updated = $8, rows_deleted = $9" STILL_CLAIMED
			" RETURNING task_id",
			arg_int(task->id), arg_int(task->attempt), arg_int(task->epoch),
			arg_count(task->rows_read), arg_count(task->rows_loaded),
			arg_int(task->bytes_read), arg_int(task->counts.inserted),
			arg_int(task->counts.updated), arg_int(task->counts.deleted)));
}

/* These two return false if the claim no longer stands. */
bool
task_retry(const Task *task, bool counted, long delay_ms)
{
	return catalog_row(
			   "UPDATE bulkload.task"
			   " SET state = 'pending', failures = failures + $3,"
			   "     not_before = clock_timestamp() + $4 * interval '1ms'" STILL_CLAIMED
			   " RETURNING task_id",
			   arg_int(task->id), arg_int(task->attempt), arg_int(counted),
			   arg_int(delay_ms)) != NULL;
}

bool
task_fail(const Task *task, const ErrorData *error)
{
	return catalog_row(
			   "UPDATE bulkload.task SET state = 'failed', error = $3" STILL_CLAIMED
			   " RETURNING task_id",
			   arg_int(task->id), arg_int(task->attempt),
			   arg_json(fault_to_json(error))) != NULL;
}

/* Start no more tasks of a table, or of any table if table_no is -1. */
void
task_halt(int64 job_id, int table_no)
{
	catalog_query("UPDATE bulkload.task SET state = 'halted'"
				  " WHERE task_id IN (SELECT task_id FROM bulkload.task"
				  "                   WHERE job_id = $1 AND state = 'pending'"
				  "                     AND $2 IN (table_no, -1)"
				  "                   FOR UPDATE SKIP LOCKED)",
				  arg_int(job_id), arg_int(table_no));
}

/* A table's batches, segment by segment. */
List *
task_list_reads(const JobTable *table)
{
	List *rows = catalog_query("SELECT * FROM bulkload.task"
							   " WHERE job_id = $1 AND table_no = $2 AND kind = 'read'"
							   " ORDER BY segment_id, task_id",
							   arg_int(table->job_id), arg_int(table->number));

	return rows_read(rows, task_from_row);
}

List *
task_list_running(int64 job_id)
{
	List *rows = catalog_query(
		"SELECT * FROM bulkload.task WHERE job_id = $1 AND state = 'running'",
		arg_int(job_id));

	return rows_read(rows, task_from_row);
}

List *
task_list_complete(int64 job_id, TaskKind kind)
{
	List *rows = catalog_query("SELECT * FROM bulkload.task"
							   " WHERE job_id = $1 AND kind = $2"
							   "   AND state = 'complete'",
							   arg_int(job_id), arg_text(kind_names[kind]));

	return rows_read(rows, task_from_row);
}

/* Take back every claim, through no fault of the tasks. */
void
task_release_running(int64 job_id)
{
	catalog_query("UPDATE bulkload.task SET state = 'pending'"
				  " WHERE job_id = $1 AND state = 'running'",
				  arg_int(job_id));
}

/* Give what has failed a new start. */
void
task_revive(int64 job_id)
{
	catalog_query(
		"UPDATE bulkload.task"
		" SET state = 'pending', failures = 0, not_before = NULL, error = NULL"
		" WHERE job_id = $1 AND state IN ('pending', 'running', 'failed', 'halted')",
		arg_int(job_id));
}

void
task_delete_kind(int64 job_id, TaskKind kind)
{
	catalog_query("DELETE FROM bulkload.task WHERE job_id = $1 AND kind = $2",
				  arg_int(job_id), arg_text(kind_names[kind]));
}

void
task_delete_applying(const JobTable *table)
{
	catalog_query(
		"DELETE FROM bulkload.task WHERE job_id = $1 AND table_no = $2 AND kind = 'apply'",
		arg_int(table->job_id), arg_int(table->number));
}

/* Are all the tasks of the table's present step complete? */
bool
task_table_is_idle(const JobTable *table)
{
	return catalog_row("SELECT FROM bulkload.task"
					   " WHERE job_id = $1 AND table_no = $2"
					   "   AND state IN ('pending', 'running', 'failed', 'halted')"
					   " LIMIT 1",
					   arg_int(table->job_id), arg_int(table->number)) == NULL;
}

int
task_count_running(const JobTable *table)
{
	return list_length(
		catalog_query("SELECT FROM bulkload.task"
					  " WHERE job_id = $1 AND table_no = $2 AND state = 'running'",
					  arg_int(table->job_id), arg_int(table->number)));
}

int
task_count_failed(const JobTable *table)
{
	return list_length(
		catalog_query("SELECT FROM bulkload.task"
					  " WHERE job_id = $1 AND table_no = $2 AND state = 'failed'",
					  arg_int(table->job_id), arg_int(table->number)));
}

/* How many tasks are pending or running, counting no further than "limit" of each. */
int
task_count_runnable(int64 job_id, int limit)
{
	return list_length(catalog_query("(SELECT FROM bulkload.task"
									 " WHERE job_id = $1 AND state = 'pending' LIMIT $2)"
									 " UNION ALL"
									 " (SELECT FROM bulkload.task"
									 " WHERE job_id = $1 AND state = 'running' LIMIT $2)",
									 arg_int(job_id), arg_int(limit)));
}
