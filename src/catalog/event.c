/*
 * event.c
 *		What a job has to tell: its events and its rejected rows.
 */
#include "postgres.h"

#include "commands/async.h"

#include "catalog/event.h"
#include "catalog/store.h"
#include "compat.h"

/* Store an event, log it, and announce it at commit. */
void
event_insert(int64 job_id, const char *kind, const char *message, const char *detail)
{
	Row *row =
		catalog_row("INSERT INTO bulkload.event (job_id, kind, message, detail)"
					" VALUES ($1, $2, $3, $4) RETURNING event_id",
					arg_int(job_id), arg_text(kind), arg_text(message), arg_text(detail));

	ereport(LOG, errmsg("bulkload job " INT64_FORMAT ": %s: %s", job_id, kind, message),
			detail ? errdetail_internal("%s", detail) : 0, errhidestmt(true),
			errhidecontext(true));

	/* Anyone may listen, so the payload tells nothing about the job. */
	Async_Notify("bulkload", psprintf("{\"event_id\": " INT64_FORMAT
									  ", \"job_id\": " INT64_FORMAT ", \"kind\": \"%s\"}",
									  row_int(row, "event_id"), job_id, kind));
}

static void *
event_from_row(const Row *row)
{
	Event *event = palloc(sizeof(Event));

	*event = (Event){row_int(row, "event_id"), row_text(row, "kind"),
					 row_text(row, "message"), row_text(row, "detail")};
	return event;
}

/* A job's Events with a higher id than "after", oldest first. */
List *
event_list(int64 job_id, int64 after)
{
	List *rows = catalog_query("SELECT * FROM bulkload.event"
							   " WHERE job_id = $1 AND event_id > $2 ORDER BY event_id",
							   arg_int(job_id), arg_int(after));

	return rows_read(rows, event_from_row);
}

/* Lets a condition that lasts be reported once. */
bool
event_is_latest(int64 job_id, const char *kind)
{
	Row *row = catalog_row("SELECT kind FROM bulkload.event"
						   " WHERE job_id = $1 ORDER BY event_id DESC LIMIT 1",
						   arg_int(job_id));

	return row != NULL && strcmp(row_text(row, "kind"), kind) == 0;
}

/* task_id is -1 for a row that had already reached a work table. */
void
reject_insert(const JobTable *table, int64 task_id, const ErrorData *error, Jsonb *row)
{
	catalog_query("INSERT INTO bulkload.reject"
				  " (job_id, table_no, task_id, sqlstate, message, detail, row_data)"
				  " VALUES ($1, $2, $3, $4, $5, $6, $7)",
				  arg_int(table->job_id), arg_int(table->number), arg_count(task_id),
				  arg_text(unpack_sql_state(error->sqlerrcode)), arg_text(error->message),
				  arg_text(error->detail), arg_json(row));
}

int64
reject_count(const JobTable *table)
{
	return row_int(catalog_row("SELECT count(*) FROM bulkload.reject"
							   " WHERE job_id = $1 AND table_no = $2",
							   arg_int(table->job_id), arg_int(table->number)),
				   "count");
}

bool
reject_exists_after_reading(const JobTable *table)
{
	return catalog_row("SELECT FROM bulkload.reject"
					   " WHERE job_id = $1 AND table_no = $2 AND task_id IS NULL LIMIT 1",
					   arg_int(table->job_id), arg_int(table->number)) != NULL;
}
