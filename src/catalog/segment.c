/*
 * segment.c
 *		Segments, and the read tasks that are their batches.
 *
 * A segment is the range that users choose and see.  It is cut into batches when
 * it is planned, so that it has checkpoints and several workers can share it.
 */
#include "postgres.h"

#include "catalog/segment.h"
#include "catalog/store.h"
#include "compat.h"

void
segment_insert(const JobTable *table, const Segment *segment)
{
	Row *row = catalog_row("INSERT INTO bulkload.segment (job_id, table_no, predicate)"
						   " VALUES ($1, $2, $3) RETURNING segment_id",
						   arg_int(table->job_id), arg_int(table->number),
						   arg_text(segment->predicate));

	foreach_ptr (Batch, batch, segment->batches)
		catalog_query(
			"INSERT INTO bulkload.task"
			" (job_id, table_no, kind, state, segment_id, object, relation,"
			"  condition, first_page, end_page, open_ended, weight)"
			" VALUES ($1, $2, 'read', 'waiting', $3, $4, $5, $6, $7, $8, $9, $10)",
			arg_int(table->job_id), arg_int(table->number),
			arg_int(row_int(row, "segment_id")), arg_oid(batch->relation),
			arg_text(batch->range.relation), arg_text(batch->range.condition),
			arg_count(batch->range.first_page), arg_count(batch->range.end_page),
			arg_bool(batch->range.open_ended), arg_int(Max(batch->bytes, 1)));
}

static Segment *
segment_get(int64 id)
{
	Row *row = catalog_row("SELECT predicate FROM bulkload.segment WHERE segment_id = $1",
						   arg_int(id));
	Segment *segment = palloc(sizeof(Segment));

	/* The leader may have planned the table anew since its batches were listed. */
	*segment = (Segment){id, row ? row_text(row, "predicate") : ""};
	return segment;
}

List *
segment_list(const JobTable *table)
{
	List *segments = NIL;
	Segment *segment = NULL;

	foreach_ptr (Task, task, task_list_reads(table))
	{
		Batch *batch = palloc(sizeof(Batch));

		if (segment == NULL || segment->id != task->segment_id)
			segments = lappend(segments, segment = segment_get(task->segment_id));
		*batch = (Batch){task->range, task->object, task->weight};
		segment->batches = lappend(segment->batches, batch);
	}
	return segments;
}

/* The work tables exist: let workers claim the batches. */
void
batches_release(const JobTable *table)
{
	catalog_query("UPDATE bulkload.task SET state = 'pending'"
				  " WHERE job_id = $1 AND table_no = $2 AND state = 'waiting'",
				  arg_int(table->job_id), arg_int(table->number));
}

/*
 * Queue the finished batches again, to be proved or else read anew, and take
 * back the tasks that built on them.
 */
void
batches_reopen(const JobTable *table)
{
	catalog_query("WITH later AS (DELETE FROM bulkload.task"
				  "               WHERE job_id = $1 AND table_no = $2"
				  "                 AND kind NOT IN ('prepare', 'read'))"
				  " UPDATE bulkload.task"
				  " SET state = CASE state WHEN 'complete' THEN 'pending' ELSE state END,"
				  "     quota = NULL"
				  " WHERE job_id = $1 AND table_no = $2 AND kind = 'read'"
				  "   AND (state = 'complete' OR quota IS NOT NULL)",
				  arg_int(table->job_id), arg_int(table->number));
}

/*
 * A source relation has "pages" now.  If it has outgrown its open-ended last
 * batch by far, close that and add more, so that the new part has checkpoints.
 */
void
batches_extend(const JobTable *table, Oid relation, int64 pages)
{
	catalog_query(
		"WITH last AS (UPDATE bulkload.task SET open_ended = false"
		"              WHERE job_id = $1 AND table_no = $2 AND object = $3 AND open_ended"
		"                AND $4 - end_page > greatest(end_page - first_page, $6)"
		"              RETURNING *, greatest(end_page - first_page, $6) AS width)"
		" INSERT INTO bulkload.task (job_id, table_no, kind, state, segment_id, object,"
		"                            relation, condition, first_page, end_page,"
		"                            open_ended, weight)"
		" SELECT job_id, table_no, kind,"
		"        CASE state WHEN 'waiting' THEN state ELSE 'pending' END, segment_id, object,"
		"        relation, condition, page, least(page + width, $4), page + width >= $4,"
		"        width * $5"
		" FROM last, generate_series(end_page, $4 - 1, width) AS page",
		arg_int(table->job_id), arg_int(table->number), arg_oid(relation), arg_int(pages),
		arg_int(BLCKSZ), arg_int(BATCH_GROWTH_PAGES));
}

/* Do the pages that were sealed hold the rows that the batches counted? */
void
batches_check_row_count(const JobTable *table)
{
	Row *row =
		catalog_row("SELECT (SELECT sum(rows_loaded) FROM bulkload.task"
					"        WHERE job_id = $1 AND table_no = $2)::bigint AS counted,"
					"       (SELECT sum((SELECT sum(row_count) FROM bulkload.extent e"
					"                    WHERE e.work_table = w.work_table))"
					"        FROM bulkload.work_table w"
					"        WHERE job_id = $1 AND table_no = $2)::bigint AS sealed",
					arg_int(table->job_id), arg_int(table->number));

	if (row_int(row, "counted") != row_int(row, "sealed"))
		elog(ERROR, "work tables hold " INT64_FORMAT " rows in place of " INT64_FORMAT,
			 row_int(row, "sealed"), row_int(row, "counted"));
}

/* The rows that a batch held no longer count, nor do those that it set aside. */
void
batch_forget_rows(Task *task)
{
	catalog_query(
		"WITH rejects AS (DELETE FROM bulkload.reject"
		"                 WHERE job_id = $2 AND table_no = $3 AND task_id = $1),"
		"     extents AS (UPDATE bulkload.extent SET row_count = NULL"
		"                 WHERE task_id = $1)"
		" UPDATE bulkload.task SET epoch = NULL, rows_read = NULL, rows_loaded = NULL"
		" WHERE task_id = $1",
		arg_int(task->id), arg_int(task->job_id), arg_int(task->table_no));
	task_check_claim(task);
	task->epoch = 0;
}

int64
batches_sum_quotas(const JobTable *table)
{
	return row_int(catalog_row("SELECT sum(quota)::bigint AS sum FROM bulkload.task"
							   " WHERE job_id = $1 AND table_no = $2",
							   arg_int(table->job_id), arg_int(table->number)),
				   "sum");
}

void
batch_set_quota(Task *task, int64 quota)
{
	catalog_query("UPDATE bulkload.task SET quota = $2 WHERE task_id = $1",
				  arg_int(task->id), arg_int(quota));
	task_check_claim(task);
	task->quota = quota;
}
