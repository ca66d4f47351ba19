/*
 * binary_reader.c
 *		The transports "binary" and "text": COPY from a stock PostgreSQL source.
 *
 * Both use COPY's binary format, in which a column that travels as text is just
 * a column of type text.  The source sends each row in a message of its own.
 */
#include "postgres.h"

#include "compat.h"
#include "source/decode.h"
#include "source/foreign.h"
#include "util/names.h"
#include "util/progress.h"

/* The signature, no flags, and no extension. */
static const char copy_header[19] = "PGCOPY\n\377\r\n";

typedef struct BinaryReader
{
	Reader base;
	Source *source;
	Decoder *decoder;
} BinaryReader;

/* As the type's output function writes it, which a cast to text need not. */
char *
binary_reader_as_text(const char *expression)
{
	return psprintf("CASE WHEN num_nulls(%s) = 0 THEN concat(%s) END", expression,
					expression);
}

static HeapTuple
binary_reader_next(Reader *base)
{
	BinaryReader *reader = (BinaryReader *) base;
	int length = source_copy_next(reader->source);
	const char *data = reader->source->message;

	if (unlikely(base->bytes == 0))
	{
		if (length < (int) sizeof(copy_header) ||
			memcmp(data, copy_header, sizeof(copy_header)) != 0)
			report_malformed("The COPY header is wrong.");
		base->bytes = sizeof(copy_header);
		data += sizeof(copy_header);
		length -= sizeof(copy_header);
	}
	if (unlikely(length < 2))
		report_malformed("The COPY data ends early.");
	base->bytes += length;

	if (likely(length > 2 || memcmp(data, "\377\377", 2) != 0))
		return decoder_row(reader->decoder, data, length);
	if (source_copy_next(reader->source) >= 0)
		report_malformed("Data follows the COPY trailer.");
	return NULL;
}

Reader *
binary_reader_open(Source *source, const RowFormat *format, const Range *range,
				   int64 limit)
{
	BinaryReader *reader = palloc0(sizeof(BinaryReader));
	List *columns = NIL;
	char *copy;

	for (int i = 0; i < format->desc->natts; i++)
	{
		const FetchedColumn *column = &format->columns[i];

		if (column->travel == TRAVEL_AS_TEXT)
			columns = lappend(columns, binary_reader_as_text(remote_quote(column->name)));
		else if (column->travel != TRAVEL_NONE)
			columns = lappend(columns, remote_quote(column->name));
	}
	copy = psprintf("COPY (%s) TO STDOUT (FORMAT binary)",
					range_select(range, names_join(columns, ", "), limit));

	reader->base.next = binary_reader_next;
	reader->source = source;
	reader->decoder = decoder_create(format);
	progress_statement(copy);
	source_copy_begin(source, source_isolate(range, copy));
	return &reader->base;
}
