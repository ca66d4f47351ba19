/*
 * stream.h
 *		Rows of bulkload.stream: how far each following job has come.
 */
#ifndef BULKLOAD_STREAM_H
#define BULKLOAD_STREAM_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

#include "catalog/job.h"

typedef struct Stream
{
	int64 job_id;
	Oid server;
	char *slot_name;
	char *publication;
	bool owns_publication;
	XLogRecPtr applied_lsn; /* all that committed before this is applied */
	XLogRecPtr changed_lsn; /* likewise, as of the last change to our tables */
} Stream;

extern void stream_insert(const Stream *stream);
extern Stream *stream_get(int64 job_id);
extern void stream_await_writers(int64 job_id);
extern void stream_restart(const Stream *stream);
extern void stream_note_applied(int64 job_id, XLogRecPtr first_lsn, XLogRecPtr end_lsn,
								TimestampTz at, const char *operation);
extern void stream_note_status(int64 job_id, XLogRecPtr idle_lsn, XLogRecPtr source_lsn,
							   TimestampTz behind_since);

#endif
