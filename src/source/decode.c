/*
 * decode.c
 *		From a row of binary COPY to a heap tuple.
 *
 * Fields are written straight into the tuple, with no Datum between: common
 * types by the code here, the rest through their receive functions.  Whether the
 * header needs a null bitmap is known only at the end, so the data starts at a
 * fixed offset and the header is put in front of it last.
 *
 * Typmods are not applied, since the fields have the source's own types.  That
 * aside, a value is stored only if its receive function would make the same bytes
 * of it, which test/fuzz checks.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/hashfn.h"
#include "mb/pg_wchar.h"
#include "utils/date.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "compat.h"
#include "source/decode.h"

/* The most by which a field may grow without asking: alignment, a header, overshoot. */
#define FIELD_SLACK 24

#define KNOWN_LABELS 128

typedef enum Method
{
	DECODE_ABSENT,
	DECODE_BOOL,
	DECODE_2_BYTES,
	DECODE_4_BYTES,
	DECODE_8_BYTES,
	DECODE_DATE,
	DECODE_TIME,
	DECODE_TIMESTAMP,
	DECODE_UUID,
	DECODE_INTERVAL,
	DECODE_TEXT,
	DECODE_BYTEA,
	DECODE_NUMERIC,
	DECODE_JSONB,
	DECODE_ARRAY,
	DECODE_ENUM,
	DECODE_RECEIVE
} Method;

/* A label that the enum's receive function has accepted. */
typedef struct Label
{
	Oid value; /* invalid in a free slot */
	int length;
	char text[NAMEDATALEN];
} Label;

typedef struct Field
{
	Method method;
	int short_limit; /* longest payload that gets a one-byte header, or -1 */
	Form_pg_attribute attribute;
	Oid element;
	Label *labels; /* by hash; a newcomer takes the slot */
	Oid io_parameter;
	FmgrInfo receive;
} Field;

struct Decoder
{
	int field_count;
	int sent_count; /* without the absent ones */
	Field *fields;
	int data_offset;
	int bitmap_size;
	bits8 *all_present;
	bits8 *bitmap;
	uint16 infomask;
	StringInfoData buffer;
	StringInfoData scratch;
	MemoryContext receive_context;
	HeapTupleData tuple;
};

void
report_malformed(const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("the source sent malformed data"), errdetail_internal("%s", detail),
			errhint("Check the source and the link to it, then resume the job."));
}

static Method
method_for(Oid type)
{
	switch (type)
	{
		case BOOLOID:
			return DECODE_BOOL;
		case INT2OID:
			return DECODE_2_BYTES;
		case INT4OID:
		case FLOAT4OID:
		case OIDOID:
			return DECODE_4_BYTES;
		case INT8OID:
		case FLOAT8OID:
		case MONEYOID:
			return DECODE_8_BYTES;
		case DATEOID:
			return DECODE_DATE;
		case TIMEOID:
			return DECODE_TIME;
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return DECODE_TIMESTAMP;
		case UUIDOID:
			return DECODE_UUID;
		case INTERVALOID:
			return DECODE_INTERVAL;
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			return DECODE_TEXT;
		case BYTEAOID:
			return DECODE_BYTEA;
		case NUMERICOID:
			return DECODE_NUMERIC;
		case JSONBOID:
			return DECODE_JSONB;
		default:
			if (type_is_enum(type))
				return DECODE_ENUM;
			return OidIsValid(get_element_type(type)) ? DECODE_ARRAY : DECODE_RECEIVE;
	}
}

Decoder *
decoder_create(const RowFormat *format)
{
	Decoder *decoder = palloc0(sizeof(Decoder));
	int count = format->desc->natts;

	decoder->field_count = count;
	decoder->fields = palloc0(sizeof(Field) * count);
	decoder->bitmap_size = BITMAPLEN(count);
	decoder->data_offset = MAXALIGN(SizeofHeapTupleHeader + decoder->bitmap_size);
	decoder->all_present = palloc0(decoder->bitmap_size);
	decoder->bitmap = palloc(decoder->bitmap_size);
	decoder->receive_context = AllocSetContextCreate(
		CurrentMemoryContext, "bulkload receive", ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&decoder->buffer);
	initStringInfo(&decoder->scratch);

	for (int i = 0; i < count; i++)
	{
		Field *field = &decoder->fields[i];
		Form_pg_attribute attribute = TupleDescAttr(format->desc, i);
		Oid receive;

		decoder->all_present[i / 8] |= 1 << (i % 8);
		if (format->columns[i].travel == TRAVEL_NONE)
			continue;
		decoder->sent_count++;
		if (attribute->attlen < 0)
			decoder->infomask = HEAP_HASVARWIDTH;
		field->method = method_for(attribute->atttypid);
		field->attribute = attribute;
		field->element = get_element_type(attribute->atttypid);
		if (field->method == DECODE_ENUM)
			field->labels = palloc0(sizeof(Label) * KNOWN_LABELS);
		field->short_limit = attribute->attstorage == TYPSTORAGE_PLAIN ?
								 -1 :
								 (int) (VARATT_SHORT_MAX - VARHDRSZ_SHORT);
		getTypeBinaryInputInfo(attribute->atttypid, &receive, &field->io_parameter);
		fmgr_info(receive, &field->receive);
	}
	return decoder;
}

/* Padding must be zero: rows are compared and logged byte by byte. */
static inline char *
align(char *out, Size alignment)
{
	memset(out, 0, sizeof(uint64));
	return (char *) TYPEALIGN(alignment, out);
}

static inline char *
put_4_bytes(char *out, const char *data)
{
	out = align(out, ALIGNOF_INT);
	*(uint32 *) out = read_uint32(data);
	return out + 4;
}

static inline char *
put_8_bytes(char *out, const char *data)
{
	out = align(out, ALIGNOF_DOUBLE);
	*(uint64 *) out = read_uint64(data);
	return out + 8;
}

/* Write the header of a varlena; returns where its payload goes. */
static inline char *
begin_varlena(const Field *field, char *out, int length)
{
	if (length <= field->short_limit)
	{
		SET_VARSIZE_SHORT(out, length + VARHDRSZ_SHORT);
		return out + VARHDRSZ_SHORT;
	}
	out = align(out, field->attribute->attalign == TYPALIGN_DOUBLE ? ALIGNOF_DOUBLE :
																	 ALIGNOF_INT);
	SET_VARSIZE(out, length + VARHDRSZ);
	return out + VARHDRSZ;
}

static inline char *
put_varlena(const Field *field, char *out, const char *payload, int length)
{
	out = begin_varlena(field, out, length);
	memcpy(out, payload, length);
	return out + length;
}

/* The high bit of each byte that is zero or not ASCII, and perhaps of others then. */
static inline uint64
suspect_bytes(uint64 word)
{
	return (word | (word - UINT64CONST(0x0101010101010101))) &
		   UINT64CONST(0x8080808080808080);
}

/* Copy text, and leave it to the server to check any that is not plain ASCII. */
static inline char *
put_text(const Field *field, char *out, const char *data, int length)
{
	uint64 suspect = 0;
	uint64 word;

	out = begin_varlena(field, out, length);
	if (length < 8)
		for (int i = 0; i < length; i++)
		{
			out[i] = data[i];
			suspect |= (signed char) data[i] <= 0;
		}
	else
		for (int i = 0; i < length; i += 8)
		{
			int at = Min(i, length - 8);

			memcpy(&word, data + at, 8);
			memcpy(out + at, &word, 8);
			suspect |= suspect_bytes(word);
		}
	if (suspect)
		verify_text(data, length);
	return out + length;
}

void
verify_text(const char *data, int length)
{
	(void) pg_verifymbstr(data, length, false);
}

/* Make room for "extra" bytes beyond what the rest of the row may need. */
static inline char *
reserve(Decoder *decoder, const char *out, Size extra, Size unread)
{
	Size used = out - decoder->buffer.data;
	Size needed = extra + unread + (Size) FIELD_SLACK * (decoder->field_count + 1);

	if (unlikely(used + needed >= (Size) decoder->buffer.maxlen))
	{
		decoder->buffer.len = 0;
		enlargeStringInfo(&decoder->buffer, (int) Min(used + needed, MaxAllocSize));
	}
	return decoder->buffer.data + used;
}

static inline Label *
label_slot(const Field *field, const char *data, int length)
{
	return &field
				->labels[hash_bytes((const unsigned char *) data, length) % KNOWN_LABELS];
}

static inline char *
put_known_label(const Field *field, char *out, const char *data, int length)
{
	const Label *label = label_slot(field, data, length);

	if (!OidIsValid(label->value) || label->length != length ||
		memcmp(label->text, data, length) != 0)
		return NULL;
	out = align(out, ALIGNOF_INT);
	*(Oid *) out = label->value;
	return out + sizeof(Oid);
}

static void
learn_label(const Field *field, const char *data, int length, Oid value)
{
	Label *label = label_slot(field, data, length);

	*label = (Label){value, length};
	memcpy(label->text, data, length);
}

static char *
put_received(Decoder *decoder, Field *field, char *out, const char *data, int length,
			 Size unread)
{
	Form_pg_attribute attribute = field->attribute;
	StringInfo input = &decoder->scratch;
	MemoryContext old;
	Datum value;

	resetStringInfo(input);
	appendBinaryStringInfo(input, data, length);
	MemoryContextReset(decoder->receive_context);
	old = MemoryContextSwitchTo(decoder->receive_context);
	value = ReceiveFunctionCall(&field->receive, input, field->io_parameter, -1);
	if (input->cursor != input->len)
		report_malformed("A field is longer than its value.");
	if (attribute->attlen == -1)
		value = PointerGetDatum(PG_DETOAST_DATUM(value));
	MemoryContextSwitchTo(old);
	if (field->method == DECODE_ENUM && length < NAMEDATALEN)
		learn_label(field, data, length, DatumGetObjectId(value));

	length = (int) att_addlength_datum(0, attribute->attlen, value);
	out = reserve(decoder, out, length, unread);
	if (attribute->attlen == -1)
		return put_varlena(field, out, VARDATA(DatumGetPointer(value)),
						   length - VARHDRSZ);

	memset(out, 0, sizeof(uint64));
	out = (char *) att_align_nominal(out, attribute->attalign);
	if (attribute->attbyval)
		store_att_byval(out, value, attribute->attlen);
	else
		memcpy(out, DatumGetPointer(value), length);
	return out + length;
}

/* Write one field; returns NULL if it is one for the receive function. */
static pg_attribute_always_inline char *
put_field(Decoder *decoder, const Field *field, char *out, const char *data, int length,
		  Size unread)
{
	switch (field->method)
	{
		case DECODE_BOOL:
			if (length != 1)
				return NULL;
			*out = (char) (*data != 0);
			return out + 1;
		case DECODE_2_BYTES:
			if (length != 2)
				return NULL;
			out = align(out, ALIGNOF_SHORT);
			*(uint16 *) out = read_uint16(data);
			return out + 2;
		case DECODE_4_BYTES:
			return length == 4 ? put_4_bytes(out, data) : NULL;
		case DECODE_8_BYTES:
			return length == 8 ? put_8_bytes(out, data) : NULL;
		case DECODE_DATE:
			if (length != 4 || !IS_VALID_DATE((DateADT) read_uint32(data)))
				return NULL;
			return put_4_bytes(out, data);
		case DECODE_TIME:
			if (length != 8 || read_uint64(data) > USECS_PER_DAY)
				return NULL;
			return put_8_bytes(out, data);
		case DECODE_TIMESTAMP:
			if (length != 8 || !IS_VALID_TIMESTAMP((Timestamp) read_uint64(data)))
				return NULL;
			return put_8_bytes(out, data);
		case DECODE_UUID:
			if (length != UUID_LEN)
				return NULL;
			memcpy(out, data, UUID_LEN);
			return out + UUID_LEN;
		case DECODE_INTERVAL:
			if (length != sizeof(Interval))
				return NULL;
			out = align(out, ALIGNOF_DOUBLE);
			*(Interval *) out = (Interval){.time = (int64) read_uint64(data),
										   .day = (int32) read_uint32(data + 8),
										   .month = (int32) read_uint32(data + 12)};
			return out + sizeof(Interval);
		case DECODE_TEXT:
			return put_text(field, out, data, length);
		case DECODE_BYTEA:
			return put_varlena(field, out, data, length);
		case DECODE_NUMERIC:
			/* The stored form is the shorter one. */
			if (length > field->short_limit ||
				(length = decode_numeric(data, length, out + VARHDRSZ_SHORT)) < 0)
				return NULL;
			return begin_varlena(field, out, length) + length;
		case DECODE_ENUM:
			return put_known_label(field, out, data, length);
		case DECODE_JSONB:
			if (!decode_jsonb(data, length, &decoder->scratch))
				return NULL;
			break;
		case DECODE_ARRAY:
			if (!decode_array(data, length, field->element, &decoder->scratch))
				return NULL;
			break;
		default:
			return NULL;
	}

	length = decoder->scratch.len - VARHDRSZ;
	return put_varlena(field, reserve(decoder, out, length, unread),
					   decoder->scratch.data + VARHDRSZ, length);
}

static inline HeapTuple
finish_tuple(Decoder *decoder, const char *end, bool has_nulls)
{
	int header_size =
		has_nulls ? decoder->data_offset : (int) MAXALIGN(SizeofHeapTupleHeader);
	char *data = decoder->buffer.data + decoder->data_offset;
	HeapTupleHeader header = (HeapTupleHeader) (data - header_size);

	memset(data - MAXIMUM_ALIGNOF, 0, MAXIMUM_ALIGNOF);
	header->t_infomask2 = (uint16) decoder->field_count;
	header->t_infomask = decoder->infomask | (has_nulls ? HEAP_HASNULL : 0);
	header->t_hoff = (uint8) header_size;
	if (has_nulls)
		memcpy(header->t_bits, decoder->bitmap, decoder->bitmap_size);
	decoder->tuple.t_data = header;
	decoder->tuple.t_len = (uint32) (end - (char *) header);
	return &decoder->tuple;
}

/* "data" is a whole row, of two bytes or more.  The tuple lasts until the next call. */
HeapTuple
decoder_row(Decoder *decoder, const char *data, int length)
{
	const char *end = data + length;
	char *out = reserve(decoder, decoder->buffer.data, decoder->data_offset, length) +
				decoder->data_offset;
	bool has_nulls = false;

	if (read_uint16(data) != decoder->sent_count)
		report_malformed("A row has the wrong number of fields.");
	data += 2;

	for (int i = 0; i < decoder->field_count; i++)
	{
		Field *field = &decoder->fields[i];
		Size unread;
		char *next;

		length = -1;
		if (likely(field->method != DECODE_ABSENT))
		{
			if (unlikely(end - data < 4))
				report_malformed("A row ends early.");
			length = (int32) read_uint32(data);
			data += 4;
		}
		if (length == -1)
		{
			if (!has_nulls)
				memcpy(decoder->bitmap, decoder->all_present, decoder->bitmap_size);
			decoder->bitmap[i / 8] &= ~(1 << (i % 8));
			has_nulls = true;
			continue;
		}
		if (unlikely((Size) length > (Size) (end - data)))
			report_malformed("A field is longer than its row.");

		unread = end - data - length;
		next = put_field(decoder, field, out, data, length, unread);
		out =
			likely(next) ? next : put_received(decoder, field, out, data, length, unread);
		data += length;
	}

	if (unlikely(data != end))
		report_malformed("A row is longer than its fields.");
	return finish_tuple(decoder, out, has_nulls);
}
