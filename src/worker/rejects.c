/*
 * rejects.c
 *		Setting bad rows aside, up to max_errors for each table.
 *
 * A rejected row commits with the work that passed over it, so it is recorded once.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "catalog/event.h"
#include "compat.h"
#include "util/fault.h"
#include "util/json.h"
#include "util/names.h"
#include "worker/tasks.h"

#define LONGEST_ROW_SHOWN 500

static void
report_too_many(const Rejects *rejects, ErrorData *error)
{
	int64 most = options_max_errors(rejects->job, rejects->table);
	const char *advice =
		"Mend the row and resume the job, or let bad rows be set aside with "
		"bulkload_alter(job, max_errors => n).";

	if (most > 0)
		advice = psprintf(
			"The table has more than %s bad rows.  Mend them, or raise max_errors with "
			"bulkload_alter(); then resume the job.",
			format_count(most));
	if (rejects->table->step == STEP_APPLYING)
		advice = psprintf(
			"%s  Once a job has applied rows, it does not read the source again.",
			advice);
	error->hint = error->hint ? psprintf("%s  %s", error->hint, advice) : pstrdup(advice);
	ThrowErrorData(error);
}

static void
show_row(ErrorData *error, Jsonb *row)
{
	char *text = json_print(row);
	int length = pg_mbcliplen(text, (int) strlen(text), LONGEST_ROW_SHOWN);

	if (error->detail == NULL ||
		strncmp(error->detail, "Failing row", strlen("Failing row")) != 0)
		error->detail =
			psprintf("%s%sThe row is %.*s%s.", error->detail ? error->detail : "",
					 error->detail ? "  " : "", length, text, text[length] ? ".." : "");
}

void
rejects_add(Rejects *rejects, ErrorData *error, Jsonb *row)
{
	MemoryContext old;

	if (rejects->room < 0)
		rejects->room = Max(options_max_errors(rejects->job, rejects->table) -
								reject_count(rejects->table),
							0);
	if (rejects->room-- == 0)
	{
		show_row(error, row);
		report_too_many(rejects, error);
	}
	reject_insert(rejects->table, rejects->task_id, error, row);

	old = MemoryContextSwitchTo(GetMemoryChunkContext(rejects));
	if (rejects->first_error == NULL)
		rejects->first_error = fault_from_json(fault_to_json(error));
	MemoryContextSwitchTo(old);
	rejects->count++;
}

/* Other workers may have set rows aside too.  Call this last before the commit. */
void
rejects_end(Rejects *rejects)
{
	if (rejects->first_error != NULL &&
		reject_count(table_lock(rejects->job->id, rejects->table->number)) >
			options_max_errors(rejects->job, rejects->table))
		report_too_many(rejects, rejects->first_error);
	rejects->first_error = NULL;
	rejects->room = -1;
}

/* One statement or key check may span the work tables of several tables. */
static void
reject_from_work_table(BadRowSink *sink, Oid work_table, ErrorData *error, Jsonb *row)
{
	Rejects *rejects = (Rejects *) sink;

	if (work_table != rejects->work_table)
	{
		int number = work_get(work_table)->table_no;

		if (number != rejects->table->number)
		{
			MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(rejects));

			rejects_end(rejects);
			rejects->table = table_get(rejects->job->id, number);
			MemoryContextSwitchTo(old);
		}
		rejects->work_table = work_table;
	}
	rejects_add(rejects, error, row);
}

/* task_id is that of the batch being read, or else -1. */
Rejects *
rejects_begin(const Job *job, const JobTable *table, int64 task_id)
{
	Rejects *rejects = palloc0(sizeof(Rejects));

	rejects->sink =
		(BadRowSink){reject_from_work_table, options_max_errors(job, table) > 0};
	rejects->job = job;
	rejects->table = table;
	rejects->task_id = task_id;
	rejects->room = -1;
	return rejects;
}
