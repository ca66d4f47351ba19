/*
 * decode_array.c
 *		A shortcut to the stored form of the commonest arrays.
 *
 * Those have one dimension, no NULLs, and numbers or strings for elements.
 */
#include "postgres.h"

#include "utils/array.h"

#include "compat.h"
#include "source/decode.h"

/* Dimensions, a flag for NULLs, the element type, a length and a lower bound. */
#define SENT_HEADER_SIZE 20

/* The width of an element, -1 for a string, or 0 if the shortcut does not apply. */
static int
element_width(Oid type)
{
	switch (type)
	{
		case INT4OID:
		case FLOAT4OID:
			return 4;
		case INT8OID:
		case FLOAT8OID:
			return 8;
		case TEXTOID:
		case VARCHAROID:
			return -1;
		default:
			return 0;
	}
}

static char *
put_element(char *out, const char *data, int length, int width)
{
	if (width == 4)
		*(uint32 *) out = read_uint32(data);
	else if (width == 8)
		*(uint64 *) out = read_uint64(data);
	else
	{
		verify_text(data, length);
		width = INTALIGN(VARHDRSZ + length);
		memset(out + width - ALIGNOF_INT, 0, ALIGNOF_INT);
		SET_VARSIZE(out, VARHDRSZ + length);
		memcpy(VARDATA(out), data, length);
	}
	return out + width;
}

bool
decode_array(const char *data, int length, Oid element, StringInfo out)
{
	const char *end = data + length;
	int width = element_width(element);
	ArrayType *array;
	char *next;
	uint32 count;

	if (width == 0 || length < SENT_HEADER_SIZE || length > (int) (MaxAllocSize / 4) ||
		read_uint32(data) != 1 || read_uint32(data + 4) != 0 ||
		read_uint32(data + 8) != element || read_uint32(data + 16) != 1 ||
		(count = read_uint32(data + 12)) == 0)
		return false;
	data += SENT_HEADER_SIZE;

	/* Padding adds less to an element than its length word takes up. */
	resetStringInfo(out);
	enlargeStringInfo(out, 2 * length);
	array = (ArrayType *) out->data;
	array->ndim = 1;
	array->dataoffset = 0;
	array->elemtype = element;
	ARR_DIMS(array)[0] = (int) count;
	ARR_LBOUND(array)[0] = 1;
	next = ARR_DATA_PTR(array);

	for (; count > 0 && end - data >= 4; count--)
	{
		length = (int32) read_uint32(data);
		data += 4;
		if (length < 0 || length > end - data || (width > 0 && length != width))
			return false;
		next = put_element(next, data, length, width);
		data += length;
	}
	out->len = (int) (next - out->data);
	return count == 0 && data == end;
}
