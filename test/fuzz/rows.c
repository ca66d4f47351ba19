/*
 * rows.c
 *		Fuzzing the decoders of binary COPY, against the server's own way.
 *
 * They must refuse just what the receive functions refuse, and otherwise make the
 * very bytes that heap_form_tuple() makes of those functions' results.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "libpq/pqformat.h"

#include "compat.h"
#include "fuzz.h"
#include "source/decode.h"

typedef struct Reading
{
	const RowFormat *format;
	StringInfoData row;
	Decoder *decoder;
	HeapTuple decoded;
	HeapTuple expected;
} Reading;

static void
send_field(StringInfo row, Oid type, Datum value, bool damaged)
{
	StringInfoData field;
	bool is_varlena;
	bytea *sent;
	Oid send;

	getTypeBinaryOutputInfo(type, &send, &is_varlena);
	sent = OidSendFunctionCall(send, value);
	initStringInfo(&field);
	appendBinaryStringInfo(&field, VARDATA(sent), (int) (VARSIZE(sent) - VARHDRSZ));
	if (damaged)
		mutate(&field);
	pq_sendint32(row, field.len);
	pq_sendbytes(row, field.data, field.len);
}

static int
count_sent(const RowFormat *format)
{
	int count = 0;

	for (int i = 0; i < format->desc->natts; i++)
		count += format->columns[i].travel != TRAVEL_NONE;
	return count;
}

static void
send_row(StringInfo row, const Sample *sample, int index)
{
	TupleDesc desc = sample->format.desc;

	initStringInfo(row);
	pq_sendint16(row, count_sent(&sample->format));
	for (int i = 0; i < desc->natts; i++)
		if (!sample->nulls[index][i])
			send_field(row, TupleDescAttr(desc, i)->atttypid, sample->values[index][i],
					   one_in(desc->natts + 1));
		else if (sample->format.columns[i].travel != TRAVEL_NONE)
			pq_sendint32(row, -1);
	if (one_in(8))
		mutate(row);
}

static Datum
receive_field(StringInfo row, int length, Oid type)
{
	StringInfoData field;
	Oid receive, parameter;
	Datum value;

	initStringInfo(&field);
	appendBinaryStringInfo(&field, pq_getmsgbytes(row, length), length);
	getTypeBinaryInputInfo(type, &receive, &parameter);
	value = OidReceiveFunctionCall(receive, &field, parameter, -1);
	pq_getmsgend(&field);
	return value;
}

static void
read_as_server(void *argument)
{
	Reading *reading = argument;
	const RowFormat *format = reading->format;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];

	if ((int) pq_getmsgint(&reading->row, 2) != count_sent(format))
		elog(ERROR, "wrong number of fields");
	for (int i = 0; i < format->desc->natts; i++)
	{
		int length = format->columns[i].travel == TRAVEL_NONE ?
						 -1 :
						 (int) pq_getmsgint(&reading->row, 4);

		nulls[i] = length == -1;
		if (!nulls[i])
			values[i] = receive_field(&reading->row, length,
									  TupleDescAttr(format->desc, i)->atttypid);
	}
	pq_getmsgend(&reading->row);
	reading->expected = heap_form_tuple(format->desc, values, nulls);
}

static void
read_as_bulkload(void *argument)
{
	Reading *reading = argument;

	reading->decoded =
		decoder_row(reading->decoder, exact_copy(&reading->row), reading->row.len);
}

static char *
tuple_hex(HeapTuple tuple)
{
	return as_hex((char *) tuple->t_data, tuple->t_len);
}

/*
 * HEAP_HASVARWIDTH may be set without need, but must never be missing.  The bits
 * about transactions are the page writer's to set.
 */
static bool
tuples_match(HeapTuple decoded, HeapTuple expected)
{
	HeapTupleHeader ours = decoded->t_data;
	HeapTupleHeader theirs = expected->t_data;
	int flags = theirs->t_infomask & ~HEAP_XACT_MASK;

	return decoded->t_len == expected->t_len &&
		   ours->t_infomask2 == theirs->t_infomask2 &&
		   (ours->t_infomask == flags ||
			ours->t_infomask == (flags | HEAP_HASVARWIDTH)) &&
		   memcmp(&ours->t_hoff, &theirs->t_hoff,
				  decoded->t_len - offsetof(HeapTupleHeaderData, t_hoff)) == 0;
}

/* One decoder reads all the rows, so that what a row leaves behind would show. */
bool
fuzz_row(const Sample *sample)
{
	Reading reading = {&sample->format, .decoder = decoder_create(&sample->format)};

	for (int i = 0; i < sample->row_count; i++)
	{
		bool accepted;

		send_row(&reading.row, sample, i);
		if (reading.row.len < 2)
			return false;
		accepted = sqlstate_of(read_as_bulkload, &reading) == 0;
		if (accepted != (sqlstate_of(read_as_server, &reading) == 0))
			fail(accepted ? "accepted a bad row" : "refused a good row", &reading.row);
		if (!accepted)
			return false;
		if (!tuples_match(reading.decoded, reading.expected))
			fail(psprintf("decoded a row as %s, not %s", tuple_hex(reading.decoded),
						  tuple_hex(reading.expected)),
				 &reading.row);
	}
	return true;
}
