/*
 * table.c
 *		Rows of bulkload.job_table: one source and its target.
 *
 * While workers run, a row is changed only under table_lock().
 */
#include "postgres.h"

#include "catalog/store.h"
#include "catalog/table.h"
#include "catalog/work.h"
#include "compat.h"

static const char *const step_names[] = {"planning", "preparing", "reading",  "sealing",
										 "indexing", "ready",	  "applying", "finishing",
										 "complete", "skipped",	  NULL};
const char *const transport_names[] = {"auto", "native", "binary", "text", "fdw", NULL};
const char *const split_names[] = {"auto",			"pages", "key", "partitions",
								   "subpartitions", "none",	 NULL};

static void *
table_from_row(const Row *row)
{
	JobTable *table;

	if (row == NULL)
		return NULL;
	table = palloc(sizeof(JobTable));
	table->job_id = row_int(row, "job_id");
	table->number = (int) row_int(row, "table_no");
	table->source = row_oid(row, "source");
	table->source_name = row_text(row, "source_name");
	table->server = row_oid(row, "server");
	table->target = row_oid(row, "target");
	table->target_schema = row_text(row, "target_schema");
	table->target_name = row_text(row, "target_name");
	table->creates_target = row_bool(row, "creates_target");
	table->options = row_json(row, "options");
	table->filter = row_text(row, "filter");
	table->step = catalog_enum(step_names, row_text(row, "step"));
	table->error = row_json(row, "error");
	table->direct = strcmp(row_text(row, "protocol"), "direct") == 0;
	table->transport = catalog_enum(transport_names, row_text(row, "transport"));
	table->split = catalog_enum(split_names, row_text(row, "split"));
	table->reason = row_text(row, "reason");
	table->bytes = row_int(row, "bytes");
	table->source_columns = row_json(row, "source_columns");
	table->source_scope = row_text(row, "source_scope");
	table->source_print = row_text(row, "source_print");
	table->target_print = row_text(row, "target_print");
	table->index_print = row_text(row, "index_print");
	table->file_print = row_text(row, "file_print");
	table->mapping_print = row_text(row, "mapping_print");
	table->local_filter = row_text(row, "local_filter");
	table->remote_name = row_text(row, "remote_name");
	table->followed = row_json(row, "followed");
	table->lockable = row_bool(row, "lockable");
	table->key_is_unique = row_bool(row, "key_is_unique");
	table->foreign_keys = row_json(row, "foreign_keys");
	table->provable = row_bool(row, "provable");
	table->baseline_job = row_int(row, "baseline_job");
	table->source_sequences = row_json(row, "source_sequences");
	table->sequences = row_json(row, "sequences");
	table->indivisible = row_bool(row, "indivisible");
	table->apply_group = (int) row_int(row, "apply_group");
	table->note = row_text(row, "note");
	return table;
}

/* Add a table that is yet to be planned; false if another job holds its target. */
bool
table_insert(const JobTable *table)
{
	return catalog_row("INSERT INTO bulkload.job_table"
					   " (job_id, table_no, source, source_name, server, target_schema,"
					   "  target_name, creates_target, options, remote_name)"
					   " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)"
					   " ON CONFLICT DO NOTHING"
					   " RETURNING table_no",
					   arg_int(table->job_id), arg_int(table->number),
					   arg_oid(table->source), arg_text(table->source_name),
					   arg_oid(table->server), arg_text(table->target_schema),
					   arg_text(table->target_name), arg_bool(table->creates_target),
					   arg_json(table->options), arg_text(table->remote_name)) != NULL;
}

void
table_save(const JobTable *table)
{
	catalog_query(
		"UPDATE bulkload.job_table"
		" SET target = $3, filter = $4, step = $5, error = $6, protocol = $7, transport = $8,"
		"     split = $9, reason = $10, bytes = $11, source_columns = $12,"
		"     source_scope = $13, source_print = $14, target_print = $15, provable = $16,"
		"     baseline_job = nullif($17, 0), source_sequences = $18, sequences = $19,"
		"     indivisible = $20, apply_group = $21, note = $22, local_filter = $23,"
		"     index_print = $24, file_print = $25, lockable = $26,"
		"     key_is_unique = $27, foreign_keys = $28, mapping_print = $29,"
		"     followed = $30,"
		"     holds_target = holds_target AND $5 <> 'skipped'"
		" WHERE job_id = $1 AND table_no = $2",
		arg_int(table->job_id), arg_int(table->number), arg_oid(table->target),
		arg_text(table->filter), arg_text(step_names[table->step]),
		arg_json(table->error), arg_text(table->direct ? "direct" : "staged"),
		arg_text(transport_names[table->transport]), arg_text(split_names[table->split]),
		arg_text(table->reason), arg_int(table->bytes), arg_json(table->source_columns),
		arg_text(table->source_scope), arg_text(table->source_print),
		arg_text(table->target_print), arg_bool(table->provable),
		arg_int(table->baseline_job), arg_json(table->source_sequences),
		arg_json(table->sequences), arg_bool(table->indivisible),
		arg_int(table->apply_group), arg_text(table->note), arg_text(table->local_filter),
		arg_text(table->index_print), arg_text(table->file_print),
		arg_bool(table->lockable), arg_bool(table->key_is_unique),
		arg_json(table->foreign_keys), arg_text(table->mapping_print),
		arg_json(table->followed));
}

/* pg_upgrade keeps the OIDs of foreign tables, but not those of their servers. */
void
table_renumber_servers(int64 job_id)
{
	catalog_query(
		"WITH moved AS ("
		"  SELECT DISTINCT t.server AS was, f.ftserver AS is_now"
		"  FROM bulkload.job_table t JOIN pg_catalog.pg_foreign_table f ON f.ftrelid = t.source"
		"  WHERE t.job_id = $1 AND t.holds_target AND t.server <> f.ftserver),"
		" snapshots AS (UPDATE bulkload.snapshot SET server = is_now"
		"               FROM moved WHERE job_id = $1 AND server = was),"
		" streams AS (UPDATE bulkload.stream SET server = is_now"
		"             FROM moved WHERE job_id = $1 AND server = was)"
		" UPDATE bulkload.job_table SET server = is_now"
		" FROM moved WHERE job_id = $1 AND server = was",
		arg_int(job_id));
}

JobTable *
table_get(int64 job_id, int number)
{
	return table_from_row(catalog_row(
		"SELECT * FROM bulkload.job_table WHERE job_id = $1 AND table_no = $2",
		arg_int(job_id), arg_int(number)));
}

JobTable *
table_lock(int64 job_id, int number)
{
	return table_from_row(catalog_row("SELECT * FROM bulkload.job_table"
									  " WHERE job_id = $1 AND table_no = $2 FOR UPDATE",
									  arg_int(job_id), arg_int(number)));
}

/* A job's tables in order, without the skipped ones. */
List *
table_list(int64 job_id)
{
	List *rows = catalog_query("SELECT * FROM bulkload.job_table"
							   " WHERE job_id = $1 AND step <> 'skipped'"
							   " ORDER BY table_no",
							   arg_int(job_id));

	return rows_read(rows, table_from_row);
}

List *
table_list_failed(int64 job_id)
{
	List *rows =
		catalog_query("SELECT * FROM bulkload.job_table"
					  " WHERE job_id = $1 AND step <> 'skipped' AND error IS NOT NULL"
					  " ORDER BY table_no",
					  arg_int(job_id));

	return rows_read(rows, table_from_row);
}

char *
table_target_name(const JobTable *table)
{
	return quote_qualified_identifier(table->target_schema, table->target_name);
}

/* The unfinished job that has this table's target, perhaps under an older name; or 0. */
int64
table_holder(const JobTable *table)
{
	Row *row = catalog_row("SELECT job_id FROM bulkload.job_table"
						   " WHERE holds_target AND target_schema = $1::name"
						   "   AND target_name = $2::name"
						   " UNION ALL"
						   " SELECT job_id FROM bulkload.job_table"
						   " WHERE holds_target AND target = $3",
						   arg_text(table->target_schema), arg_text(table->target_name),
						   arg_oid(table->target));

	return row ? row_int(row, "job_id") : 0;
}

/* The table as the last complete run of the same call left it, or NULL. */
JobTable *
table_last_complete(const Job *job, const JobTable *table)
{
	return table_from_row(catalog_row(
		"SELECT t.* FROM bulkload.job_table t JOIN bulkload.job j USING (job_id)"
		" WHERE t.target = $1 AND t.job_id < $2 AND t.step = 'complete'"
		"   AND j.state = 'complete' AND j.arguments = $3 AND j.owner = $4"
		" ORDER BY t.job_id DESC LIMIT 1",
		arg_oid(table->target), arg_int(job->id), arg_json(job->arguments),
		arg_oid(job->owner)));
}

/* The job's table with that name on the same server, or NULL. */
JobTable *
table_sibling(const JobTable *table, const char *remote_name)
{
	return table_from_row(catalog_row(
		"SELECT * FROM bulkload.job_table"
		" WHERE job_id = $1 AND server = $2 AND remote_name = $3"
		"   AND step <> 'skipped'",
		arg_int(table->job_id), arg_oid(table->server), arg_text(remote_name)));
}

/* In an sql_drop trigger: the unpublished tables whose source or target has gone. */
List *
table_list_dropped(void)
{
	List *rows = catalog_run(
		"SELECT t.*"
		" FROM pg_event_trigger_dropped_objects() d,"
		"      LATERAL (SELECT * FROM bulkload.job_table WHERE holds_target AND source = d.objid"
		"               UNION ALL"
		"               SELECT * FROM bulkload.job_table WHERE holds_target AND target = d.objid"
		"              ) t"
		" WHERE d.classid = 'pg_class'::regclass AND d.objsubid = 0"
		"   AND t.step NOT IN ('finishing', 'complete')"
		" ORDER BY t.job_id, t.table_no",
		NULL, 0);

	return rows_read(rows, table_from_row);
}

/* The step of the table that is furthest behind. */
Step
table_earliest_step(int64 job_id)
{
	List *rows =
		catalog_query("SELECT DISTINCT step FROM bulkload.job_table WHERE job_id = $1",
					  arg_int(job_id));
	int earliest = STEP_SKIPPED;

	foreach_ptr (Row, row, rows)
	{
		int step = catalog_enum(step_names, row_text(row, "step"));

		earliest = Min(earliest, step);
	}
	return earliest;
}

/* Remove a table's segments, tasks and rejects, and give up its work tables. */
void
table_forget_plan(const JobTable *table)
{
	work_abandon(table->job_id, table->number);
	catalog_query(
		"WITH segments AS (DELETE FROM bulkload.segment WHERE job_id = $1 AND table_no = $2),"
		"     rejects AS (DELETE FROM bulkload.reject WHERE job_id = $1 AND table_no = $2)"
		" DELETE FROM bulkload.task WHERE job_id = $1 AND table_no = $2",
		arg_int(table->job_id), arg_int(table->number));
}

void
table_delete_all(int64 job_id)
{
	foreach_ptr (JobTable, table, table_list(job_id))
		table_forget_plan(table);
	catalog_query("DELETE FROM bulkload.job_table WHERE job_id = $1", arg_int(job_id));
}

/* Of the failed tables that have a limit of their own, which could else never go on. */
void
table_raise_max_errors(int64 job_id, int64 max_errors)
{
	catalog_query("UPDATE bulkload.job_table"
				  " SET options = options || jsonb_build_object('max_errors', $2)"
				  " WHERE job_id = $1 AND error IS NOT NULL"
				  "   AND (options ->> 'max_errors')::numeric < $2",
				  arg_int(job_id), arg_int(max_errors));
}
