/*
 * connection.h
 *		A session on a PostgreSQL source.
 */
#ifndef BULKLOAD_CONNECTION_H
#define BULKLOAD_CONNECTION_H

#include "libpq-fe.h"
#include "nodes/pg_list.h"

#include "source/range.h"

typedef struct Source
{
	Oid server;
	char *server_name;
	int version;
	int backend_pid;	 /* known from source_begin() on */
	char *export_schema; /* where its bulkload is, once that is known */

	/* Everything that libpq allocates is held here, where an error frees it. */
	PGconn *connection;
	PGresult *result;
	char *message;
	MemoryContextCallback cleanup;

	/* If set, called now and then while a result is awaited. */
	void (*while_waiting)(void *argument);
	void *while_waiting_argument;

	int64 received; /* bytes of the current COPY */
	int64 received_at_wait;
	int64 waited_us;
	bool outruns_us; /* the last long COPY seldom kept us waiting */
} Source;

/* A row of a result is an array of these, with NULL for NULL. */
typedef char *SourceField;

/* connect.c */
extern Source *source_connect(Oid server, const char *application_name);
extern Source *source_connect_sender(Oid server, const char *application_name);
extern void source_close(Source *source);
extern Source *source_find(const List *sources, Oid server);

/* connection.c */
extern bool source_wait(Source *source, int event, long timeout_ms);
extern void source_begin(Source *source, const char *snapshot, int lock_timeout_ms);
extern void source_begin_given(Source *source, const char *snapshot, int lock_timeout_ms);
extern void source_recover(Source *source);
extern void source_pin_session(Source *source);
extern List *source_ask(Source *source, const char *sql);
extern void source_write(Source *source, const char *sql);
extern List *source_query(Source *source, const char *sql);
extern char **source_row(Source *source, const char *sql);
extern char **source_try_row(Source *source, const char *sql);
extern char *source_isolate(const Range *range, const char *statement);
extern char *source_text_array(const List *strings);

extern void source_copy_begin(Source *source, const char *sql);
extern int source_copy_poll(Source *source);
extern int source_copy_next(Source *source);
extern void source_copy_send(Source *source, const char *data, int length);

#define field_is_true(field) ((field) != NULL && (field)[0] == 't')

#endif
