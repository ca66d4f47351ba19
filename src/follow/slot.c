/*
 * slot.c
 *		The replication slot and publication that a job keeps on its source.
 *
 * A slot comes with a snapshot that ends exactly where its stream begins.  Nothing is
 * streamed before the tables are published, so whenever the load needs a new
 * snapshot, it simply gets a new slot.
 *
 * "source" is an ordinary session outside any transaction; "sender" is a
 * replication session.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "follow/origin.h"
#include "follow/slot.h"
#include "source/foreign.h"
#include "util/names.h"
#include "util/progress.h"

#define RELEASE_POLL_MS 20
#define RELEASE_PATIENCE_MS 10000

typedef struct SlotWait
{
	Source *source;
	int sender_pid;
} SlotWait;

static XLogRecPtr
parse_lsn(const char *text)
{
	return DatumGetLSN(DirectFunctionCall1(pg_lsn_in, CStringGetDatum(text)));
}

XLogRecPtr
slot_source_position(Source *source)
{
	return parse_lsn(((SourceField *) linitial(
		source_ask(source, "SELECT pg_current_wal_flush_lsn()")))[0]);
}

/* Behind a dead link, an earlier session may still have it.  Returns its row, or NULL. */
static SourceField *
free_slot(Source *source, const Stream *stream)
{
	char *sql =
		psprintf("SELECT pg_terminate_backend(active_pid), confirmed_flush_lsn, %s"
				 " FROM pg_replication_slots WHERE slot_name = %s",
				 source->version >= 130000 ? "wal_status = 'lost'" : "false",
				 quote_literal_cstr(stream->slot_name));

	for (int waited = 0;; waited += RELEASE_POLL_MS)
	{
		List *rows = source_ask(source, sql);
		SourceField *row = rows ? linitial(rows) : NULL;

		if (row == NULL || row[0] == NULL)
			return row;
		if (waited > RELEASE_PATIENCE_MS)
			ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
					errmsg("replication slot \"%s\" is still in use", stream->slot_name));
		progress_sleep(RELEASE_POLL_MS);
	}
}

static char *
drop_slot_sql(const Stream *stream)
{
	return psprintf("SELECT pg_drop_replication_slot(%s)",
					quote_literal_cstr(stream->slot_name));
}

static void
drop_slot(Source *source, const Stream *stream)
{
	if (free_slot(source, stream) != NULL)
		source_ask(source, drop_slot_sql(stream));
}

static char *
drop_publication_sql(const Stream *stream)
{
	return psprintf("DROP PUBLICATION IF EXISTS %s", remote_quote(stream->publication));
}

/* A slot decodes with the catalogs of the time, so this has to come first. */
void
slot_publish(Source *source, const Stream *stream, const List *tables)
{
	const char *names = origin_published(tables);

	if (stream->owns_publication)
		source_write(source, psprintf("%s; CREATE PUBLICATION %s%s%s",
									  drop_publication_sql(stream),
									  remote_quote(stream->publication),
									  names[0] ? " FOR TABLE " : "", names));
}

/* This is called again and again, for as long as somebody's transaction lasts. */
static void
show_blockers(void *argument)
{
	const SlotWait *wait = argument;
	MemoryContext poll = AllocSetContextCreate(CurrentMemoryContext, "bulkload poll",
											   ALLOCSET_SMALL_SIZES);
	MemoryContext old = MemoryContextSwitchTo(poll);
	SourceField *row = linitial(source_ask(
		wait->source, psprintf("SELECT array_to_string(pg_blocking_pids(%d), ', ')",
							   wait->sender_pid)));

	if (row[0][0] != '\0')
		progress_activity(
			"creating the slot: waiting for the open transaction of process %s on the source",
			row[0]);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(poll);
}

/* Sets the stream's position.  Returns a snapshot that lasts while "sender" is idle. */
char *
slot_create(Source *source, Source *sender, Stream *stream)
{
	SlotWait wait = {source, sender->backend_pid};
	char **row;

	drop_slot(source, stream);
	progress_activity("creating the slot");
	sender->while_waiting = show_blockers;
	sender->while_waiting_argument = &wait;
	row = source_row(
		sender, psprintf("CREATE_REPLICATION_SLOT %s LOGICAL pgoutput EXPORT_SNAPSHOT",
						 remote_quote(stream->slot_name)));
	sender->while_waiting = NULL;

	stream->applied_lsn = parse_lsn(row[1]);
	return row[2];
}

void
slot_start_streaming(Source *source, Source *sender, const Stream *stream)
{
	SourceField *slot = free_slot(source, stream);
	char *publications =
		psprintf("'%s'", names_replace(remote_quote(stream->publication), "'", "''"));

	/* After a failover here, the slot may be ahead, and would silently start there. */
	if (slot == NULL || field_is_true(slot[2]) || slot[1] == NULL ||
		parse_lsn(slot[1]) > stream->applied_lsn)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("replication slot \"%s\" %s", stream->slot_name,
				   slot == NULL ?
					   "is gone from the source" :
					   "no longer has the changes that are to be applied next"),
			errhint(
				"Load the tables again, with mode => 'replace', follow => true and restart => true."));
	source_copy_begin(
		sender,
		psprintf(
			"START_REPLICATION SLOT %s LOGICAL %X/%X (proto_version '1', publication_names %s)",
			remote_quote(stream->slot_name), LSN_FORMAT_ARGS(stream->applied_lsn),
			publications));
}

/* Let the source forget what is durably applied, and ask it for a sign of life. */
void
slot_confirm(Source *sender, XLogRecPtr applied)
{
	StringInfoData status;

	initStringInfo(&status);
	pq_sendbyte(&status, 'r');
	for (int i = 0; i < 3; i++) /* written, flushed, applied */
		pq_sendint64(&status, applied);
	pq_sendint64(&status, GetCurrentTimestamp());
	pq_sendbyte(&status, true);
	source_copy_send(sender, status.data, status.len);
}

/* The job's own publication goes too. */
void
slot_remove(Source *source, const Stream *stream)
{
	drop_slot(source, stream);
	if (stream->owns_publication)
		source_write(source, drop_publication_sql(stream));
}

/* The same, for the user to run. */
char *
slot_removal_sql(const Stream *stream)
{
	if (!stream->owns_publication)
		return psprintf("%s;", drop_slot_sql(stream));
	return psprintf("%s; %s;", drop_slot_sql(stream), drop_publication_sql(stream));
}

/* The WAL that the slot holds back; 0 if there is no slot. */
int64
slot_retained_bytes(Source *source, const Stream *stream)
{
	List *rows = source_ask(
		source,
		psprintf("SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots"
				 " WHERE slot_name = %s AND restart_lsn IS NOT NULL",
				 quote_literal_cstr(stream->slot_name)));

	return rows ? pg_strtoint64(((SourceField *) linitial(rows))[0]) : 0;
}
