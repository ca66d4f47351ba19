/*
 * work.c
 *		The record of work tables, and of the pages that batches own in them.
 *
 * Giving up a work table only marks it.  Dropping takes locks, of which one
 * transaction can hold only so many, and is left to whoever comes next.
 */
#include "postgres.h"

#include "catalog/store.h"
#include "catalog/work.h"
#include "compat.h"

static void *
work_from_row(const Row *row)
{
	Work *work;

	if (row == NULL)
		return NULL;
	work = palloc(sizeof(Work));
	work->relid = row_oid(row, "work_table");
	work->table_no = (int) row_int(row, "table_no");
	work->leaf = row_oid(row, "leaf");
	work->filenode = row_oid(row, "filenode");
	work->draft_name = row_text(row, "draft_name");
	work->seal = row_text(row, "seal");
	return work;
}

void
work_insert(const JobTable *table, Oid relid, Oid leaf, Oid filenode)
{
	catalog_query(
		"INSERT INTO bulkload.work_table"
		" (work_table, job_id, table_no, leaf, filenode, draft_name)"
		" VALUES ($1, $2, $3, $4, $5,"
		"         (SELECT nspname FROM pg_catalog.pg_namespace WHERE oid = $1 AND $4 IS NULL))",
		arg_oid(relid), arg_int(table->job_id), arg_int(table->number), arg_oid(leaf),
		arg_oid(filenode));
}

Work *
work_get(Oid relid)
{
	return work_from_row(catalog_row(
		"SELECT * FROM bulkload.work_table WHERE work_table = $1", arg_oid(relid)));
}

/* NULL if the leaf is not in the job. */
Work *
work_for_leaf(int64 job_id, Oid leaf)
{
	return work_from_row(
		catalog_row("SELECT * FROM bulkload.work_table"
					" WHERE leaf = $2 AND job_id = $1 AND table_no IS NOT NULL",
					arg_int(job_id), arg_oid(leaf)));
}

List *
work_list(const JobTable *table)
{
	List *rows = catalog_query("SELECT * FROM bulkload.work_table"
							   " WHERE job_id = $1 AND table_no = $2 AND leaf IS NOT NULL"
							   " ORDER BY leaf",
							   arg_int(table->job_id), arg_int(table->number));

	return rows_read(rows, work_from_row);
}

void
work_set_seal(Oid relid, const char *seal)
{
	catalog_query("UPDATE bulkload.work_table SET seal = $2 WHERE work_table = $1",
				  arg_oid(relid), arg_text(seal));
}

void
work_abandon(int64 job_id, int table_no)
{
	catalog_query("UPDATE bulkload.work_table SET table_no = NULL"
				  " WHERE job_id = $1 AND table_no = $2",
				  arg_int(job_id), arg_int(table_no));
}

static Work *
forget_extents(Work *work)
{
	if (work != NULL)
		catalog_query("DELETE FROM bulkload.extent WHERE work_table = $1",
					  arg_oid(work->relid));
	return work;
}

/* Remove the record of a work table, for the caller to drop; NULL if none is left. */
Work *
work_take(const JobTable *table)
{
	return forget_extents(work_from_row(
		catalog_row("DELETE FROM bulkload.work_table"
					" WHERE work_table = (SELECT work_table FROM bulkload.work_table"
					"                     WHERE job_id = $1 AND table_no = $2 LIMIT 1)"
					" RETURNING *",
					arg_int(table->job_id), arg_int(table->number))));
}

/*
 * Likewise for the next, by OID, that any job has abandoned.  Cancelling under
 * REPEATABLE READ may have left a new one unmarked.
 */
Work *
work_take_abandoned(Oid after)
{
	return forget_extents(work_from_row(catalog_row(
		"DELETE FROM bulkload.work_table"
		" WHERE work_table = (SELECT work_table FROM bulkload.work_table w"
		"                     WHERE work_table > coalesce($1, 0)"
		"                       AND (table_no IS NULL OR"
		"                            (SELECT state = 'cancelled' FROM bulkload.job j"
		"                             WHERE j.job_id = w.job_id))"
		"                     ORDER BY work_table LIMIT 1 FOR UPDATE SKIP LOCKED)"
		" RETURNING *",
		arg_oid(after))));
}

/* What a database-wide VACUUM would take, less the work tables. */
List *
work_list_other_tables(void)
{
	List *rows =
		catalog_run("SELECT oid FROM pg_class"
					" WHERE relkind IN ('r', 'm', 'p')"
					"   AND oid NOT IN (SELECT work_table FROM bulkload.work_table)",
					NULL, 0);
	List *relids = NIL;

	foreach_ptr (Row, row, rows)
		relids = lappend_oid(relids, row_oid(row, "oid"));
	return relids;
}

/* Returns whether the table had one. */
bool
work_forget_draft(const JobTable *table)
{
	return catalog_row("DELETE FROM bulkload.work_table"
					   " WHERE job_id = $1 AND table_no = $2 AND leaf IS NULL"
					   " RETURNING work_table",
					   arg_int(table->job_id), arg_int(table->number)) != NULL;
}

void
extent_save(const Task *task, const Extent *extent)
{
	Size size = extent->run_count * sizeof(PageRun);
	bytea *runs = palloc(VARHDRSZ + size);

	SET_VARSIZE(runs, VARHDRSZ + size);
	if (size > 0)
		memcpy(VARDATA(runs), extent->runs, size);
	catalog_query(
		"INSERT INTO bulkload.extent (work_table, task_id, attempt, row_count, runs)"
		" VALUES ($1, $2, $3, $4, $5)",
		arg_oid(extent->work_table), arg_int(task->id), arg_int(task->attempt),
		arg_int(extent->rows), arg_bytea(runs));
}

static void *
extent_from_row(const Row *row)
{
	Extent *extent = palloc(sizeof(Extent));
	bytea *runs = row_bytea(row, "runs");

	extent->work_table = row_oid(row, "work_table");
	extent->rows = row_int(row, "row_count");
	extent->runs = (PageRun *) VARDATA(runs);
	extent->run_count = (int) ((VARSIZE(runs) - VARHDRSZ) / sizeof(PageRun));
	return extent;
}

List *
extent_list_of_task(const Task *task)
{
	List *rows = catalog_query("SELECT * FROM bulkload.extent WHERE task_id = $1",
							   arg_int(task->id));

	return rows_read(rows, extent_from_row);
}

/* In the order of their batches. */
List *
extent_list_of_work(Oid relid)
{
	List *rows = catalog_query("SELECT * FROM bulkload.extent"
							   " WHERE work_table = $1 AND row_count IS NOT NULL"
							   " ORDER BY task_id",
							   arg_oid(relid));

	return rows_read(rows, extent_from_row);
}

/* Text that changes whenever a batch is added to a work table or read again. */
char *
extent_print(Oid relid)
{
	return row_text(
		catalog_row("SELECT concat(count(*), ' ', sum(hashint8(task_id << 20 | attempt)))"
					" FROM bulkload.extent WHERE work_table = $1",
					arg_oid(relid)),
		"concat");
}

void
extent_delete_spare(const Task *task)
{
	catalog_query("DELETE FROM bulkload.extent WHERE task_id = $1", arg_int(task->id));
}
