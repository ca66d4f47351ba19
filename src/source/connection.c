/*
 * connection.c
 *		Talking to a PostgreSQL source.
 *
 * Settings are local to each transaction, so that they hold through a pooler and
 * leave nothing behind there.  We wait on the latch, never inside libpq, so that
 * a signal always gets through.
 */
#include "postgres.h"

#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "source/connection.h"
#include "util/fault.h"
#include "util/names.h"
#include "util/progress.h"

#define WHILE_WAITING_MS 200

/* Longer than it takes for autovacuum to be told to yield. */
#define WRITE_LOCK_TIMEOUT_MS 5000

/* See await_copy_data(). */
#define STREAMING_AFTER_BYTES (256 * 1024)
#define WORTH_WAKING_BYTES (64 * 1024)

static uint32
source_wait_event(void)
{
	static uint32 event;

	if (event == 0)
		event = WaitEventExtensionNew("BulkloadSource");
	return event;
}

/* Wait for an event on the socket; false if the time (-1: none) runs out first. */
bool
source_wait(Source *source, int event, long timeout_ms)
{
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), timeout_ms);
	int happened = 0;

	progress_awaiting_source(source->backend_pid);
	while (!(happened & (event | WL_TIMEOUT)))
	{
		happened = WaitLatchOrSocket(
			MyLatch,
			WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | event |
				(timeout_ms < 0 ? 0 : WL_TIMEOUT),
			PQsocket(source->connection),
			TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline),
			source_wait_event());
		if (happened & WL_LATCH_SET)
			ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	progress_awaiting_source(0);
	return (happened & event) != 0;
}

static void
report_lost_connection(const Source *source)
{
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to server \"%s\"", source->server_name),
			errdetail_internal("%s", pchomp(PQerrorMessage(source->connection))));
}

/* Pass on the error in source->result; "sqlstate" replaces its own unless 0. */
static void
report_error(const Source *source, int sqlstate)
{
	const char *s = PQresultErrorField(source->result, PG_DIAG_SQLSTATE);
	const char *detail = PQresultErrorField(source->result, PG_DIAG_MESSAGE_DETAIL);
	const char *hint = PQresultErrorField(source->result, PG_DIAG_MESSAGE_HINT);
	const char *severity =
		PQresultErrorField(source->result, PG_DIAG_SEVERITY_NONLOCALIZED);

	if (s == NULL || strlen(s) != 5)
		report_lost_connection(source);

	/* Poolers call whatever ends a session a protocol violation. */
	if (strcmp(s, "08P01") == 0 && (severity == NULL || strcmp(severity, "ERROR") != 0))
		sqlstate = ERRCODE_CONNECTION_FAILURE;
	else if (strcmp(s, "55P03") == 0 && AmBackgroundWorkerProcess())
		sqlstate = ERRCODE_SOURCE_LOCKED;
	else if (sqlstate == 0)
		sqlstate = MAKE_SQLSTATE(s[0], s[1], s[2], s[3], s[4]);

	ereport(ERROR, errcode(sqlstate),
			errmsg_internal("%s",
							PQresultErrorField(source->result, PG_DIAG_MESSAGE_PRIMARY)),
			detail ? errdetail_internal("%s", detail) : 0, hint ? errhint("%s", hint) : 0,
			errcontext("on server \"%s\"", source->server_name));
}

static void
consume_input(Source *source)
{
	if (!PQconsumeInput(source->connection))
		report_lost_connection(source);
}

static void
flush_output(Source *source)
{
	int unsent;

	while ((unsent = PQflush(source->connection)) > 0)
		source_wait(source, WL_SOCKET_WRITEABLE, -1);
	if (unsent < 0)
		report_lost_connection(source);
}

static void
send_query(Source *source, const char *sql)
{
	if (!PQsendQuery(source->connection, sql))
		report_lost_connection(source);
	flush_output(source);
}

/* Move the next result into source->result; false after the last. */
static bool
next_result(Source *source)
{
	PQclear(source->result);
	source->result = NULL;
	while (PQisBusy(source->connection))
	{
		if (!source_wait(source, WL_SOCKET_READABLE,
						 source->while_waiting ? WHILE_WAITING_MS : -1))
			source->while_waiting(source->while_waiting_argument);
		consume_input(source);
		progress_beat();
	}
	source->result = PQgetResult(source->connection);
	return source->result != NULL;
}

static List *
copy_rows(const PGresult *result)
{
	List *rows = NIL;

	for (int i = 0; i < PQntuples(result); i++)
	{
		char **row = palloc(sizeof(char *) * PQnfields(result));

		for (int j = 0; j < PQnfields(result); j++)
			row[j] = PQgetisnull(result, i, j) ? NULL : pstrdup(PQgetvalue(result, i, j));
		rows = lappend(rows, row);
	}
	return rows;
}

/* Take results up to the end or a COPY; false at an error, which stays in the result. */
static bool
collect_results(Source *source, List **rows)
{
	*rows = NIL;
	while (next_result(source))
	{
		ExecStatusType status = PQresultStatus(source->result);

		if (status == PGRES_COPY_OUT || status == PGRES_COPY_BOTH ||
			status == PGRES_COPY_IN)
			break;
		if (status == PGRES_TUPLES_OK)
			*rows = copy_rows(source->result);
		else if (status != PGRES_COMMAND_OK)
			return false;
	}
	return true;
}

/* Run one or more statements; returns the rows of the last that has any columns. */
List *
source_query(Source *source, const char *sql)
{
	List *rows;

	send_query(source, sql);
	if (!collect_results(source, &rows))
		report_error(source, 0);
	return rows;
}

char **
source_row(Source *source, const char *sql)
{
	List *rows = source_query(source, sql);

	if (list_length(rows) != 1)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("server \"%s\" returned %d rows in place of one",
					   source->server_name, list_length(rows)));
	return linitial(rows);
}

/* For what a source may withhold: the first row, or NULL after an error. */
char **
source_try_row(Source *source, const char *sql)
{
	List *rows;

	send_query(source, source_isolate(NULL, sql));
	if (collect_results(source, &rows))
		return rows ? linitial(rows) : NULL;
	source_recover(source);
	return NULL;
}

/* Make the session usable again, if an isolated statement has failed. */
void
source_recover(Source *source)
{
	while (next_result(source))
		;
	if (PQtransactionStatus(source->connection) == PQTRANS_INERROR)
		source_query(source, "ROLLBACK TO isolated; RELEASE isolated");
}

/*
 * Wrap a statement so that its locks are given back at its end; those of
 * thousands of tables and their indexes would not fit into the source's lock
 * table.  For a page range, rule out the plans that read the whole table.
 */
char *
source_isolate(const Range *range, const char *statement)
{
	return psprintf(
		"SAVEPOINT isolated; %s%s; ROLLBACK TO isolated; RELEASE isolated",
		range != NULL && range_has_pages(range) ?
			"SET LOCAL enable_seqscan = off; SET LOCAL enable_indexscan = off;"
			" SET LOCAL enable_bitmapscan = off; " :
			"",
		statement);
}

/* Statements that put aside whatever the source's database or role defaults to. */
static char *
pin_settings(const Source *source, const char *command, int lock_timeout_ms)
{
	static const char *const pinned[] = {"statement_timeout = 0",
										 "idle_in_transaction_session_timeout = 0",
										 "tcp_keepalives_idle = 60",
										 "tcp_keepalives_interval = 10",
										 "search_path = pg_catalog, pg_temp",
										 "row_security = off",
										 "DateStyle = ISO",
										 "IntervalStyle = postgres",
										 "TimeZone = 'GMT'",
										 "extra_float_digits = 3",
										 "bytea_output = hex",
										 "lc_monetary = 'C'",
										 "array_nulls = on",
										 "standard_conforming_strings = on",
										 "quote_all_identifiers = off",
										 "transform_null_equals = off",
										 "gin_fuzzy_search_limit = 0",
										 "enable_tidscan = on",
										 "synchronize_seqscans = off",
										 "max_parallel_workers_per_gather = 0",
										 "jit = off"};
	StringInfoData sql;

	initStringInfo(&sql);
	appendStringInfo(&sql, "%s lock_timeout = %d", command, lock_timeout_ms);
	for (size_t i = 0; i < lengthof(pinned); i++)
		appendStringInfo(&sql, "; %s %s", command, pinned[i]);
	if (source->version >= 170000)
		appendStringInfo(&sql, "; %s transaction_timeout = 0", command);
	return sql.data;
}

/* For a session that no pooler stands in for, and that may idle between transactions. */
void
source_pin_session(Source *source)
{
	char *rest =
		psprintf("%s; SET wal_sender_timeout = 0%s", pin_settings(source, "SET", 0),
				 source->version >= 140000 ? "; SET idle_session_timeout = 0" : "");

	/* Early releases up to 14 take one statement at a time in a replication session. */
	while (rest != NULL)
		source_query(source, strsep(&rest, source->version < 150000 ? ";" : ""));
}

/* Like source_query(), but in a transaction of its own if the session has none. */
List *
source_ask(Source *source, const char *sql)
{
	if (PQtransactionStatus(source->connection) != PQTRANS_IDLE)
		return source_query(source, sql);
	return source_query(
		source,
		psprintf("BEGIN ISOLATION LEVEL READ COMMITTED, READ ONLY; %s; %s; COMMIT",
				 pin_settings(source, "SET LOCAL", 0), sql));
}

/* The one way in which anything is written to a source. */
void
source_write(Source *source, const char *sql)
{
	source_query(
		source,
		psprintf("BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE; %s; %s; COMMIT",
				 pin_settings(source, "SET LOCAL", WRITE_LOCK_TIMEOUT_MS), sql));
}

/* Start the session's transaction.  Without a snapshot to import, none is taken yet. */
static void
begin(Source *source, const char *snapshot, int lock_timeout_ms, int sqlstate)
{
	char *sql = psprintf("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; %s",
						 pin_settings(source, "SET LOCAL", lock_timeout_ms));
	List *rows;

	if (snapshot == NULL)
	{
		source_query(source, sql);
		return;
	}

	/* The check lets a query that sends nothing for long notice that we are gone. */
	send_query(
		source,
		psprintf("%s; SET TRANSACTION SNAPSHOT %s;"
				 " SELECT pg_backend_pid(),"
				 "        CASE WHEN %d >= 140000 AND version() LIKE '%%linux%%' THEN"
				 "        set_config('client_connection_check_interval', '1s', true) END",
				 sql, quote_literal_cstr(snapshot), source->version));
	if (!collect_results(source, &rows))
		report_error(source, sqlstate);
	if (rows != NIL)
		source->backend_pid = pg_strtoint32(((char **) linitial(rows))[0]);
}

/* Under the leader's snapshot, or under none yet. */
void
source_begin(Source *source, const char *snapshot, int lock_timeout_ms)
{
	begin(source, snapshot, lock_timeout_ms, ERRCODE_SNAPSHOT_LOST);
}

static void
explain_given_snapshot(void *argument)
{
	errhint(
		"The transaction that exported \"snapshot\" must stay open until all rows are read.");
}

/* Under the user's snapshot, if any, which no other can replace. */
void
source_begin_given(Source *source, const char *snapshot, int lock_timeout_ms)
{
	ErrorContextCallback callback = {error_context_stack, explain_given_snapshot};

	if (snapshot != NULL)
		error_context_stack = &callback;
	begin(source, snapshot, lock_timeout_ms, 0);
	error_context_stack = callback.previous;
}

/* A text[] expression; a NULL string is a NULL element. */
char *
source_text_array(const List *strings)
{
	List *literals = NIL;

	foreach_ptr (char, string, strings)
		literals = lappend(literals, string ? quote_literal_cstr(string) : "NULL");
	return psprintf("ARRAY[%s]::text[]", names_join(literals, ", "));
}

/* Send statements of which one is a COPY TO STDOUT. */
void
source_copy_begin(Source *source, const char *sql)
{
	source_query(source, sql);
	source->received = 0;
	source->received_at_wait = 0;
	source->waited_us = 0;
}

/*
 * A source sends 8 kB at a time, and waking up for each would cost both sides
 * more than the rows do.  So after a meagre read, let some data gather.
 */
static void
await_copy_data(Source *source)
{
	int64 fresh = source->received - source->received_at_wait;
	TimestampTz began = GetCurrentTimestamp();

	source->received_at_wait = source->received;
	if (source->received > STREAMING_AFTER_BYTES && fresh > 0 &&
		fresh < WORTH_WAKING_BYTES)
	{
		(void) WaitLatch(MyLatch, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 1,
						 source_wait_event());
		CHECK_FOR_INTERRUPTS();
	}
	else
	{
		source_wait(source, WL_SOCKET_READABLE, -1);
		progress_beat();
	}
	source->waited_us += GetCurrentTimestamp() - began;
}

/*
 * Put the next message into source->message and return its length: 0 if none is here
 * yet, -1 at the end.
 */
int
source_copy_poll(Source *source)
{
	List *rows;
	int length;

	PQfreemem(source->message);
	source->message = NULL;
	if ((length = PQgetCopyData(source->connection, &source->message, true)) == 0)
	{
		consume_input(source);
		length = PQgetCopyData(source->connection, &source->message, true);
	}

	if (length >= 0)
		source->received += length;
	else if (length != -1)
		report_lost_connection(source);
	else if (!collect_results(source, &rows))
		report_error(source, 0);
	return length;
}

/* Likewise, but wait for one. */
int
source_copy_next(Source *source)
{
	int length;

	while ((length = source_copy_poll(source)) == 0)
		await_copy_data(source);
	return length;
}

void
source_copy_send(Source *source, const char *data, int length)
{
	if (PQputCopyData(source->connection, data, length) <= 0)
		report_lost_connection(source);
	flush_output(source);
}
