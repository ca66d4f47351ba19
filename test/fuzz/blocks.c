/*
 * blocks.c
 *		Fuzzing the check of native blocks.
 *
 * An undamaged block must give back the tuples that went into it.  Whatever passes
 * of a damaged one, the server must be able to take apart without leaving the tuple.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "libpq/libpq.h"
#include "utils/syscache.h"

#include "compat.h"
#include "fuzz.h"
#include "source/native.h"

typedef struct Reading
{
	const Sample *sample;
	StringInfoData block;
	bool is_damaged;
} Reading;

static List *messages;

static void
capture_message(char type, const char *data, size_t length)
{
	messages = lappend(messages, makeStringInfo());
	appendBinaryStringInfo(llast(messages), data, (int) length);
}

static HeapTuple
sample_tuple(const Sample *sample, int row)
{
	return heap_form_tuple(sample->format.desc, (Datum *) sample->values[row],
						   (bool *) sample->nulls[row]);
}

static StringInfoData
make_block(const Sample *sample)
{
	const PQcommMethods *socket = PqCommMethods;
	PQcommMethods capture = *socket;
	BlockSender *sender = sender_begin(!one_in(5) ? "none" : one_in(2) ? "lz4" : "zstd");

	messages = NIL;
	capture.putmessage_noblock = capture_message;
	PqCommMethods = &capture;
	for (int i = 0; i < sample->row_count; i++)
		sender_add(sender, sample_tuple(sample, i));
	sender_flush(sender);
	PqCommMethods = socket;
	if (list_length(messages) != 1)
		elog(FATAL, "the samples do not fit into one block");
	return *(StringInfo) linitial(messages);
}

static void
check_value(const Reading *reading, HeapTuple tuple, int index, Datum value)
{
	Form_pg_attribute column = TupleDescAttr(reading->sample->format.desc, index);
	char *pointer = DatumGetPointer(value);

	if (reading->sample->format.columns[index].travel == TRAVEL_NONE)
		fail("passed a value that was not asked for", &reading->block);
	if (type_is_enum(column->atttypid) && !SearchSysCacheExists1(ENUMOID, value))
		fail("passed an unknown label", &reading->block);
	if (column->attbyval)
		return;
	if (column->attlen == -1 && VARATT_IS_EXTERNAL(pointer))
		fail("passed a TOAST pointer", &reading->block);
	if (pointer < (char *) GETSTRUCT(tuple) ||
		att_addlength_pointer(pointer, column->attlen, pointer) >
			(char *) tuple->t_data + tuple->t_len)
		fail("passed a value that leaves its tuple", &reading->block);
}

/* The server has two ways to a value, which must agree. */
static void
check_tuple(const Reading *reading, HeapTuple tuple)
{
	TupleDesc desc = reading->sample->format.desc;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
	bool isnull;

	heap_deform_tuple(tuple, desc, values, nulls);
	for (int i = 0; i < desc->natts; i++)
	{
		if (nulls[i])
			continue;
		check_value(reading, tuple, i, values[i]);
		if (heap_getattr(tuple, i + 1, desc, &isnull) != values[i] || isnull)
			fail("passed a tuple that reads in two ways", &reading->block);
	}
}

static bool
is_sample_row(const Sample *sample, int row, HeapTuple tuple)
{
	HeapTuple sent = sample_tuple(sample, row);

	return tuple->t_len == sent->t_len &&
		   memcmp(tuple->t_data->t_bits, sent->t_data->t_bits,
				  sent->t_len - SizeofHeapTupleHeader) == 0;
}

static void
read_block(void *argument)
{
	Reading *reading = argument;
	BlockReader *reader = block_reader_create(&reading->sample->format);
	HeapTuple tuple;
	int count = 0;

	block_reader_load(reader, exact_copy(&reading->block), reading->block.len);
	for (; (tuple = block_reader_next(reader)) != NULL; count++)
	{
		check_tuple(reading, tuple);
		if (!reading->is_damaged && (count == reading->sample->row_count ||
									 !is_sample_row(reading->sample, count, tuple)))
			fail("changed a tuple", &reading->block);
	}
	if (!reading->is_damaged && count != reading->sample->row_count)
		fail("lost a tuple", &reading->block);
}

bool
fuzz_block(const Sample *sample)
{
	Reading reading = {sample, make_block(sample), !one_in(8)};
	int sqlstate;

	if (reading.is_damaged)
		mutate(&reading.block);

	/* A block whose length is off would never get as far as its tuples. */
	if (reading.block.len >= (int) sizeof(NativeHeader) && !one_in(8))
	{
		NativeHeader *header = (NativeHeader *) reading.block.data;

		if (header->codec == CODEC_NONE)
		{
			reading.block.len = (int) MAXALIGN_DOWN(reading.block.len);
			header->length = reading.block.len - sizeof(NativeHeader);
		}
	}

	sqlstate = sqlstate_of(read_block, &reading);
	if (sqlstate != 0 && (!reading.is_damaged || sqlstate != ERRCODE_PROTOCOL_VIOLATION))
		fail("raised the wrong error", &reading.block);
	return sqlstate == 0;
}
