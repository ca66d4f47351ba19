/*
 * stream.c
 *		Rows of bulkload.stream: how far each following job has come.
 */
#include "postgres.h"

#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "catalog/store.h"
#include "catalog/stream.h"
#include "util/fault.h"

#define arg_lsn(lsn) ((SqlArg){PG_LSNOID, LSNGetDatum(lsn), false})
#define arg_time(time) ((SqlArg){TIMESTAMPTZOID, TimestampTzGetDatum(time), (time) == 0})

void
stream_insert(const Stream *stream)
{
	catalog_query(
		"INSERT INTO bulkload.stream (job_id, server, slot_name, publication, owns_publication)"
		" VALUES ($1, $2, $3, $4, $5)",
		arg_int(stream->job_id), arg_oid(stream->server), arg_text(stream->slot_name),
		arg_text(stream->publication), arg_bool(stream->owns_publication));
}

/* NULL if the job does not follow. */
Stream *
stream_get(int64 job_id)
{
	Row *row = catalog_row(
		"SELECT *, (applied_lsn - '0/0')::bigint AS applied, (changed_lsn - '0/0')::bigint AS changed"
		" FROM bulkload.stream WHERE job_id = $1",
		arg_int(job_id));
	Stream *stream;

	if (row == NULL)
		return NULL;
	stream = palloc(sizeof(Stream));
	*stream = (Stream){job_id,
					   row_oid(row, "server"),
					   row_text(row, "slot_name"),
					   row_text(row, "publication"),
					   row_bool(row, "owns_publication"),
					   row_int(row, "applied"),
					   row_int(row, "changed")};
	return stream;
}

/* Wait for any transaction that has stored a position to end. */
void
stream_await_writers(int64 job_id)
{
	catalog_query("SELECT FROM bulkload.stream WHERE job_id = $1 FOR UPDATE",
				  arg_int(job_id));
}

/* For a new slot. */
void
stream_restart(const Stream *stream)
{
	catalog_query(
		"UPDATE bulkload.stream SET applied_lsn = $2, source_lsn = $2 WHERE job_id = $1",
		arg_int(stream->job_id), arg_lsn(stream->applied_lsn));
}

/*
 * Call this in the transaction that applies the commits from first_lsn on.  It is an
 * error if another has applied them.
 */
void
stream_note_applied(int64 job_id, XLogRecPtr first_lsn, XLogRecPtr end_lsn,
					TimestampTz at, const char *operation)
{
	if (catalog_row(
			"UPDATE bulkload.stream"
			" SET applied_lsn = $3, changed_lsn = $3, last_commit_at = $4, last_operation = $5"
			" WHERE job_id = $1 AND applied_lsn <= $2"
			" RETURNING job_id",
			arg_int(job_id), arg_lsn(first_lsn), arg_lsn(end_lsn), arg_time(at),
			arg_text(operation)) == NULL)
		ereport(ERROR, errcode(ERRCODE_CLAIM_LOST),
				errmsg("another applier has applied these changes"));
}

/* Up to idle_lsn, nothing is left to apply.  behind_since is 0 if there is no lag. */
void
stream_note_status(int64 job_id, XLogRecPtr idle_lsn, XLogRecPtr source_lsn,
				   TimestampTz behind_since)
{
	catalog_query(
		"UPDATE bulkload.stream"
		" SET applied_lsn = greatest(applied_lsn, $2), source_lsn = $3, behind_since = $4"
		" WHERE job_id = $1"
		"   AND (applied_lsn < $2 OR source_lsn <> $3 OR behind_since IS DISTINCT FROM $4)",
		arg_int(job_id), arg_lsn(idle_lsn), arg_lsn(source_lsn), arg_time(behind_since));
}
