/*
 * block_reader.c
 *		The target's side of the transport "native": unpacking and checking blocks.
 *
 * Each tuple's structure is checked, so that walking it stays inside it.  What
 * its values hold is not, which is why the source has to be a trusted one.
 */
#include "postgres.h"

#include <lz4.h>
#include <zstd.h>

#include "access/htup_details.h"
#include "access/toast_compression.h"
#include "catalog/pg_enum.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "compat.h"
#include "source/decode.h"
#include "source/native.h"
#include "util/json.h"

/* An enum is stored as the OID of its label, which differs from server to server. */
typedef struct Label
{
	Oid remote; /* first, for oid_cmp() */
	Oid local;
} Label;

typedef struct Column
{
	int length; /* -1 for a varlena; 0 for one that is always NULL */
	uint32 align_mask;
	int label_count;
	Label *labels;
} Column;

struct BlockReader
{
	int column_count;
	Column *columns;
	uint32 header_size_with_nulls;
	uint16 infomask;
	StringInfoData expanded;
	char *next;
	char *end;
	HeapTupleData tuple;
};

static void
map_labels(Column *column, Oid type, Jsonb *remote_labels)
{
	List *names = json_keys(remote_labels);

	column->labels = palloc(sizeof(Label) * list_length(names));
	foreach_ptr (char, name, names)
	{
		Label *label = &column->labels[column->label_count];

		label->remote = (Oid) json_int(remote_labels, name, 0);
		label->local = GetSysCacheOid2(ENUMTYPOIDNAME, Anum_pg_enum_oid,
									   ObjectIdGetDatum(type), CStringGetDatum(name));
		column->label_count += OidIsValid(label->local);
	}
	qsort(column->labels, column->label_count, sizeof(Label), oid_cmp);
}

BlockReader *
block_reader_create(const RowFormat *format)
{
	BlockReader *reader = palloc0(sizeof(BlockReader));
	int count = format->desc->natts;

	reader->column_count = count;
	reader->columns = palloc0(sizeof(Column) * count);
	reader->header_size_with_nulls = MAXALIGN(SizeofHeapTupleHeader + BITMAPLEN(count));
	initStringInfo(&reader->expanded);

	for (int i = 0; i < count; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(format->desc, i);
		Column *column = &reader->columns[i];

		if (format->columns[i].travel == TRAVEL_NONE)
			continue;
		column->length = attribute->attlen;
		if (column->length < 0)
			reader->infomask = HEAP_HASVARWIDTH;
		column->align_mask = (uint32) att_align_nominal(1, attribute->attalign) - 1;
		if (type_is_enum(attribute->atttypid))
			map_labels(column, attribute->atttypid, format->columns[i].remote->labels);
	}
	return reader;
}

static bool
decompress(Codec codec, const char *data, int length, char *out, int expected)
{
	static ZSTD_DCtx *zstd;

	if (codec == CODEC_LZ4)
		return LZ4_decompress_safe(data, out, length, expected) == expected;
	if (zstd == NULL && (zstd = ZSTD_createDCtx()) == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	return codec == CODEC_ZSTD &&
		   ZSTD_decompressDCtx(zstd, out, expected, data, length) == (size_t) expected;
}

/*
 * Start on a block, which must be aligned and last until the next.  Tuples are
 * used where they lie; the header before the first stands in for the part that a
 * MinimalTuple lacks.
 */
void
block_reader_load(BlockReader *reader, char *message, int length)
{
	NativeHeader header;

	StaticAssertStmt(sizeof(NativeHeader) >= MINIMAL_TUPLE_OFFSET, "header is too short");

	if (length < (int) sizeof(header))
		report_malformed("A block has no header.");
	memcpy(&header, message, sizeof(header));
	length -= sizeof(header);
	if (header.length != MAXALIGN(header.length) ||
		header.length >= MaxAllocSize - sizeof(header) ||
		(header.codec == CODEC_NONE && header.length != (uint32) length))
		report_malformed("A block has the wrong length.");

	reader->next = message + sizeof(header);
	if (header.codec != CODEC_NONE)
	{
		enlargeStringInfo(&reader->expanded, (int) (sizeof(header) + header.length));
		reader->next = reader->expanded.data + sizeof(header);
		if (!decompress(header.codec, message + sizeof(header), length, reader->next,
						(int) header.length))
			report_malformed("A block does not decompress.");
	}
	reader->end = reader->next + header.length;
}

static void
translate_label(const Column *column, Oid *value)
{
	const Label *label = column->labels;
	int count = column->label_count;

	for (; count > 1; count -= count / 2)
		if (label[count / 2].remote <= *value)
			label += count / 2;
	if (count == 0 || label->remote != *value)
		report_malformed("An enum value has no label here.");
	*value = label->local;
}

/* Check the varlena at or after "offset", where a byte is left; returns its end. */
static inline uint32
check_varlena(const Column *column, const char *data, uint32 offset, uint32 size)
{
	const char *value = data + offset;
	uint32 length;

	if (likely(VARATT_IS_1B(value)))
	{
		if (unlikely(VARATT_IS_1B_E(value)))
			report_malformed("A value points into the source's storage.");
		return offset + VARSIZE_1B(value);
	}

	if (*value != 0 && (offset & column->align_mask) != 0)
		report_malformed("A value is not aligned.");
	offset = (offset + column->align_mask) & ~column->align_mask;
	value = data + offset;
	if (offset + VARHDRSZ > size || VARATT_IS_1B(value))
		report_malformed("A value has no header.");

	length = VARSIZE_4B(value);
	if (length < (VARATT_IS_4B_C(value) ? VARHDRSZ_COMPRESSED : VARHDRSZ) ||
		length > size - offset ||
		(VARATT_IS_4B_C(value) &&
		 VARDATA_COMPRESSED_GET_COMPRESS_METHOD(value) >= TOAST_INVALID_COMPRESSION_ID))
		report_malformed("A value has a wrong header.");
	return offset + length;
}

static inline void
check_values(const BlockReader *reader, const bits8 *bitmap, char *data, uint32 size)
{
	uint32 offset = 0;

	for (int i = 0; i < reader->column_count; i++)
	{
		const Column *column = &reader->columns[i];

		if (bitmap != NULL && att_isnull(i, bitmap))
			continue;
		if (unlikely(offset >= size || column->length == 0))
			report_malformed("A tuple has the wrong values.");
		if (column->length < 0)
		{
			offset = check_varlena(column, data, offset, size);
			continue;
		}
		offset = ((offset + column->align_mask) & ~column->align_mask) + column->length;
		if (unlikely(column->labels != NULL) && offset <= size)
			translate_label(column, (Oid *) (data + offset) - 1);
	}
	if (unlikely(offset != size))
		report_malformed("A tuple is not as long as its values.");
}

/* The block's next tuple, or NULL. */
HeapTuple
block_reader_next(BlockReader *reader)
{
	Size left = reader->end - reader->next;
	HeapTupleHeader header;
	uint32 length, header_size;
	bool has_nulls;

	if (left == 0)
		return NULL;
	length = ((MinimalTuple) reader->next)->t_len;
	if (unlikely(length > left || length < SizeofMinimalTupleHeader))
		report_malformed("A tuple has the wrong length.");
	header = (HeapTupleHeader) (reader->next - MINIMAL_TUPLE_OFFSET);
	reader->next += MAXALIGN(length);
	length += MINIMAL_TUPLE_OFFSET;

	has_nulls = (header->t_infomask & HEAP_HASNULL) != 0;
	header_size =
		has_nulls ? reader->header_size_with_nulls : MAXALIGN(SizeofHeapTupleHeader);
	if (unlikely(header->t_infomask2 != reader->column_count ||
				 header->t_hoff != header_size || header_size > length ||
				 (header->t_infomask & ~(HEAP_HASNULL | HEAP_HASVARWIDTH)) != 0))
		report_malformed("A tuple has a wrong header.");
	check_values(reader, has_nulls ? header->t_bits : NULL, (char *) header + header_size,
				 length - header_size);

	/* A tuple that wrongly lacked this flag would be misread. */
	header->t_infomask |= reader->infomask;
	reader->tuple.t_data = header;
	reader->tuple.t_len = length;
	return &reader->tuple;
}
