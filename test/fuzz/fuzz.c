/*
 * fuzz.c
 *		The fuzzer's main loop: choosing samples and damaging bytes.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/htup_details.h"
#include "common/pg_prng.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "compat.h"
#include "fuzz.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(bulkload_fuzz);

static pg_prng_state generator;

int
random_below(int limit)
{
	return (int) pg_prng_uint64_range(&generator, 0, limit - 1);
}

static void
replace_span(StringInfo data, int at, int removed, const char *added, int length)
{
	StringInfoData result;

	initStringInfo(&result);
	appendBinaryStringInfo(&result, data->data, at);
	appendBinaryStringInfo(&result, added, length);
	appendBinaryStringInfo(&result, data->data + at + removed, data->len - at - removed);
	*data = result;
}

static void
mutate_once(StringInfo data)
{
	static const char edges[] = "\0\1\2\3\4\x10\x12\x27\x3f\x40\x7f\x80\xc0\xfe\xff";
	static const char *const tokens[] = {
		"\"", "\\", "\\u0041", "\\n", "{", "}",	 "[",	 "]",	 "[]",		  ", ",
		": ", "0",	"0000",	   "-",	  ".", "e1", "null", "true", "\"\": 0, ", "/"};
	const char *token = tokens[random_below(lengthof(tokens))];

	/* Headers come first, and repay the most attention. */
	int at = random_below((one_in(3) ? Min(data->len, 32) : data->len) + 1);
	int span = random_below(Min(data->len - at, 16) + 1);

	switch (span == 0 ? 0 : random_below(10))
	{
		case 0:
			replace_span(data, at, 0, token, (int) strlen(token));
			break;
		case 1:
			replace_span(data, at, span, "", 0);
			break;
		case 2:
			replace_span(data, at, 0, data->data + at, span);
			break;
		case 3:
			data->len = at;
			break;
		case 4:
			memset(data->data + at, one_in(2) ? 0 : 0xFF, span);
			break;
		case 5:
			data->data[at] = (char) (data->data[at] + (one_in(2) ? 1 : -1));
			break;
		case 6:
		case 7:
			data->data[at] = edges[random_below(sizeof(edges) - 1)];
			break;
		default:
			data->data[at] = (char) (data->data[at] ^ (1 << random_below(8)));
	}
}

void
mutate(StringInfo data)
{
	do
		mutate_once(data);
	while (one_in(3));
}

/* Returns 0 if the function raises no error.  It must hold nothing but memory. */
int
sqlstate_of(void (*function)(void *), void *argument)
{
	MemoryContext context = CurrentMemoryContext;
	volatile int sqlstate = 0;

	PG_TRY();
	{
		function(argument);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		sqlstate = geterrcode();
		FlushErrorState();
	}
	PG_END_TRY();
	return sqlstate;
}

char *
as_hex(const char *data, Size length)
{
	char *hex = palloc0(2 * length + 1);

	hex_encode(data, length, hex);
	return hex;
}

void
fail(const char *problem, const StringInfoData *input)
{
	ereport(FATAL, errmsg("%s", problem),
			errdetail("The input was %s.", as_hex(input->data, input->len)));
}

static Sample *
choose_sample(const SPITupleTable *table, RemoteColumn *remote)
{
	int count = random_below(one_in(20) ? MAX_COLUMNS : 5);
	Sample *sample = palloc(sizeof(Sample));
	TupleDesc desc = CreateTemplateTupleDesc(count);

	sample->format = (RowFormat){desc, palloc(sizeof(FetchedColumn) * count)};
	sample->row_count = 1 + random_below(MAX_ROWS);
	for (int i = 0; i < count; i++)
	{
		int origin = random_below(table->tupdesc->natts) + 1;
		Travel travel = one_in(15) ? TRAVEL_NONE : TRAVEL_AS_IS;

		TupleDescCopyEntry(desc, (AttrNumber) (i + 1), table->tupdesc,
						   (AttrNumber) origin);
		if (one_in(8))
			TupleDescAttr(desc, i)->attstorage = TYPSTORAGE_PLAIN;
		sample->format.columns[i] = (FetchedColumn){travel, "", remote};
		for (int row = 0; row < sample->row_count; row++)
		{
			sample->values[row][i] =
				heap_getattr(table->vals[random_below((int) table->numvals)], origin,
							 table->tupdesc, &sample->nulls[row][i]);
			sample->nulls[row][i] |= travel == TRAVEL_NONE || one_in(15);
			if (!sample->nulls[row][i] && TupleDescAttr(desc, i)->attlen == -1)
				sample->values[row][i] = PointerGetDatum(detoast_external_attr(
					(struct varlena *) DatumGetPointer(sample->values[row][i])));
		}
	}

	/* From 18 on, only a copy takes note of the changed storage. */
	sample->format.desc = CreateTupleDescCopy(desc);
	return sample;
}

/*
 * bulkload_fuzz(part, query, labels, seed, rounds) returns how many inputs were
 * accepted.  The part is "rows" or "blocks".  The query yields the samples, and
 * "labels" has the OIDs of their one enum type's labels.
 */
Datum
bulkload_fuzz(PG_FUNCTION_ARGS)
{
	bool is_rows = strcmp(text_to_cstring(PG_GETARG_TEXT_PP(0)), "rows") == 0;
	RemoteColumn remote = {.labels = PG_GETARG_JSONB_P(2)};
	int accepted = 0;

	pg_prng_seed(&generator, PG_GETARG_INT32(3));
	SPI_connect();
	SPI_execute(text_to_cstring(PG_GETARG_TEXT_PP(1)), true, 0);
	MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "round", ALLOCSET_DEFAULT_SIZES));

	for (int round = 0; round < PG_GETARG_INT32(4); round++)
	{
		Sample *sample = choose_sample(SPI_tuptable, &remote);

		accepted += is_rows ? fuzz_row(sample) : fuzz_block(sample);
		exact_free_all();
		MemoryContextReset(CurrentMemoryContext);
		CHECK_FOR_INTERRUPTS();
	}
	SPI_finish();
	PG_RETURN_INT32(accepted);
}
