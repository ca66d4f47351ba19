/*
 * message.h
 *		The messages of pgoutput, protocol version 1, with values as text.
 */
#ifndef BULKLOAD_MESSAGE_H
#define BULKLOAD_MESSAGE_H

#include "access/htup_details.h"
#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#define MESSAGE_BEGIN 'B'
#define MESSAGE_COMMIT 'C'
#define MESSAGE_RELATION 'R'
#define MESSAGE_INSERT 'I'
#define MESSAGE_UPDATE 'U'
#define MESSAGE_DELETE 'D'
#define MESSAGE_TRUNCATE 'T'

/* In place of a length. */
#define VALUE_NULL (-1)
#define VALUE_UNCHANGED (-2) /* a TOASTed value that an update left alone */

/* Points into its message, and is not terminated. */
typedef struct SentValue
{
	const char *text;
	int length;
} SentValue;

typedef struct SentColumn
{
	char *name;
	Oid type;
	int32 typmod;
	bool is_identity;
	uint32 salt; /* an odd number that stands for the name */
} SentColumn;

typedef struct SentRelation
{
	Oid oid;
	char *name;
	bool is_identified_in_full;
	int column_count;
	SentColumn *columns;
} SentRelation;

typedef struct Change
{
	char kind;
	Oid relation;
	int column_count;
	SentValue *before; /* holds the row's identity; NULL for an insert */
	SentValue *after;  /* NULL for a delete */
	SentValue rows[2][MaxTupleAttributeNumber];
} Change;

typedef struct Commit
{
	XLogRecPtr lsn;
	XLogRecPtr end_lsn;
	TimestampTz at;
} Commit;

extern SentRelation *message_relation(const char *data, int length);
extern void message_change(const char *data, int length, Change *change);
extern TransactionId message_begin(const char *data, int length);
extern Commit message_commit(const char *data, int length);
extern List *message_truncated(const char *data, int length);

#endif
