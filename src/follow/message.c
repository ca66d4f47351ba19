/*
 * message.c
 *		The messages of pgoutput, protocol version 1, with values as text.
 *
 * The server's own readers copy every value.  Ours only point at them, since the
 * dispatcher looks at little more than the keys.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "libpq/pqformat.h"

#include "compat.h"
#include "follow/message.h"
#include "source/decode.h"

static StringInfoData
past_kind(const char *data, int length)
{
	return (StringInfoData){unconstify(char *, data), length, 0, 1};
}

static char *
read_name(StringInfo in)
{
	const char *name = in->data + in->cursor;
	int length = (int) strnlen(name, in->len - in->cursor);

	(void) pq_getmsgbytes(in, length + 1);
	verify_text(name, length);
	return pstrdup(name);
}

static int
read_column_count(StringInfo in)
{
	int count = (int) pq_getmsgint(in, 2);

	if (count > MaxTupleAttributeNumber)
		report_malformed("A change has too many columns.");
	return count;
}

SentRelation *
message_relation(const char *data, int length)
{
	StringInfoData in = past_kind(data, length);
	SentRelation *relation = palloc(sizeof(SentRelation));

	relation->oid = pq_getmsgint(&in, 4);
	(void) read_name(&in); /* the schema */
	relation->name = read_name(&in);
	relation->is_identified_in_full = pq_getmsgbyte(&in) == REPLICA_IDENTITY_FULL;
	relation->column_count = read_column_count(&in);
	relation->columns = palloc(sizeof(SentColumn) * relation->column_count);
	for (int i = 0; i < relation->column_count; i++)
	{
		SentColumn *column = &relation->columns[i];

		column->is_identity = (pq_getmsgbyte(&in) & 1) != 0;
		column->name = read_name(&in);
		column->salt = string_hash(column->name, NAMEDATALEN) | 1;
		column->type = pq_getmsgint(&in, 4);
		column->typmod = (int32) pq_getmsgint(&in, 4);
	}
	return relation;
}

static int
read_row(StringInfo in, SentValue *row)
{
	int count = read_column_count(in);

	for (int i = 0; i < count; i++)
		switch (pq_getmsgbyte(in))
		{
			case 'n':
				row[i].length = VALUE_NULL;
				break;
			case 'u':
				row[i].length = VALUE_UNCHANGED;
				break;
			case 't':
				row[i].length = (int) pq_getmsgint(in, 4);
				row[i].text = pq_getmsgbytes(in, row[i].length);
				break;
			default:
				report_malformed("A change has a value that is not text.");
		}
	return count;
}

/* An update that sends no old row has kept its identity, and "before" is "after". */
void
message_change(const char *data, int length, Change *change)
{
	StringInfoData in = past_kind(data, length);

	change->kind = data[0];
	change->relation = pq_getmsgint(&in, 4);
	change->before = change->after = NULL;
	if (change->kind != MESSAGE_INSERT && in.cursor < length && data[in.cursor] != 'N')
	{
		in.cursor++;
		change->column_count = read_row(&in, change->before = change->rows[0]);
	}
	if (change->kind != MESSAGE_DELETE)
	{
		int count;

		(void) pq_getmsgbyte(&in);
		count = read_row(&in, change->after = change->rows[1]);
		if (change->before != NULL && count != change->column_count)
			report_malformed("An update has rows of different widths.");
		change->column_count = count;
	}
	if (change->kind == MESSAGE_DELETE && change->before == NULL)
		report_malformed("A delete does not say which row.");

	/* In the old row, only the columns outside the identity are left out, as NULL. */
	for (int i = 0; change->before && change->after && i < change->column_count; i++)
		if (change->after[i].length == VALUE_UNCHANGED && change->before[i].length >= 0)
			change->after[i] = change->before[i];
	if (change->kind == MESSAGE_UPDATE && change->before == NULL)
		change->before = change->after;
}

TransactionId
message_begin(const char *data, int length)
{
	StringInfoData in = past_kind(data, length);

	(void) pq_getmsgbytes(&in, sizeof(XLogRecPtr) + sizeof(TimestampTz));
	return pq_getmsgint(&in, 4);
}

Commit
message_commit(const char *data, int length)
{
	StringInfoData in = past_kind(data, length);
	Commit commit;

	(void) pq_getmsgbyte(&in); /* flags */
	commit.lsn = pq_getmsgint64(&in);
	commit.end_lsn = pq_getmsgint64(&in);
	commit.at = pq_getmsgint64(&in);
	return commit;
}

/* The OIDs of the relations. */
List *
message_truncated(const char *data, int length)
{
	StringInfoData in = past_kind(data, length);
	uint32 count = pq_getmsgint(&in, 4);
	List *relations = NIL;

	/* Pass over the options: CASCADE has listed its tables, and sequences move last. */
	(void) pq_getmsgbyte(&in);
	while (count-- > 0)
		relations = lappend_oid(relations, pq_getmsgint(&in, 4));
	return relations;
}
