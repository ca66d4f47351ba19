/*
 * decode_jsonb.c
 *		A shortcut from what jsonb_send() writes to the stored form of jsonb.
 *
 * That is text, but of one exact shape: fixed spacing, no exponents, and keys
 * unique and in their stored order.  So there is nothing to sort or to allocate.
 * One pass lists the values, since a container's header precedes its children;
 * a second writes them out as jsonb.h describes.
 */
#include "postgres.h"

#include "utils/jsonb.h"
#include "utils/memutils.h"

#include "compat.h"
#include "source/decode.h"

#define SENT_VERSION 1

/* Larger or deeper documents take the ordinary way. */
#define MAX_LENGTH (256 * 1024)
#define MAX_DEPTH 64

/* No byte of text becomes more: "0" takes an entry, padding and two headers. */
#define MAX_GROWTH 16

typedef struct Value
{
	JEntry type;
	bool is_object;
	bool has_escapes;
	const char *text;
	int length; /* of the text, or the number of elements or pairs */
	int next;	/* the value after this one and its children */
} Value;

typedef struct Scanner
{
	const char *at;
	const char *end;
	int count;
} Scanner;

static Value *values;

static inline bool
skip(Scanner *scanner, const char *token, int length)
{
	if (scanner->end - scanner->at < length || memcmp(scanner->at, token, length) != 0)
		return false;
	scanner->at += length;
	return true;
}

/* The byte that an escape stands for, or 0; *length is the escape's. */
static char
unescape(const char *text, const char *end, int *length)
{
	static const char letters[] = "\"\\bfnrt";
	static const char bytes[] = "\"\\\b\f\n\r\t";
	const char *letter = end - text >= 2 ? strchr(letters, text[1]) : NULL;

	*length = 2;
	if (letter == NULL)
		return 0;
	return bytes[letter - letters];
}

/* The scanner is past the opening quote. */
static inline bool
scan_string(Scanner *scanner, Value *value)
{
	const char *at = scanner->at;
	int escape_length;

	value->type = JENTRY_ISSTRING;
	value->text = at;
	value->has_escapes = false;
	while (at < scanner->end && *at != '"')
	{
		if (unlikely((unsigned char) *at < ' '))
			return false;
		if (likely(*at != '\\'))
			at++;
		else if (unescape(at, scanner->end, &escape_length) == 0)
			return false;
		else
		{
			value->has_escapes = true;
			at += escape_length;
		}
	}
	value->length = (int) (at - value->text);
	scanner->at = at + 1;
	return at < scanner->end;
}

static inline bool
keys_in_order(const Value *earlier, const Value *later)
{
	if (earlier->has_escapes || later->has_escapes)
		return false;
	if (earlier->length != later->length)
		return earlier->length < later->length;
	return memcmp(earlier->text, later->text, later->length) < 0;
}

static bool scan_value(Scanner *scanner, int depth);

/* The scanner is past the opening bracket. */
static bool
scan_container(Scanner *scanner, Value *container, int depth)
{
	const char *closing = container->is_object ? "}" : "]";
	const Value *last_key = NULL;

	container->type = JENTRY_ISCONTAINER;
	container->length = 0;
	while (!skip(scanner, closing, 1))
	{
		if (container->length++ > 0 && !skip(scanner, ", ", 2))
			return false;
		if (container->is_object)
		{
			Value *key = &values[scanner->count++];

			key->next = scanner->count;
			if (!skip(scanner, "\"", 1) || !scan_string(scanner, key) ||
				!skip(scanner, ": ", 2) || (last_key && !keys_in_order(last_key, key)))
				return false;
			last_key = key;
		}
		if (!scan_value(scanner, depth + 1))
			return false;
	}
	return true;
}

static bool
scan_value(Scanner *scanner, int depth)
{
	Value *value = &values[scanner->count++];
	bool valid = true;

	if (skip(scanner, "\"", 1))
		valid = scan_string(scanner, value);
	else if ((value->is_object = skip(scanner, "{", 1)) || skip(scanner, "[", 1))
		valid = depth < MAX_DEPTH && scan_container(scanner, value, depth);
	else if (skip(scanner, "true", 4))
		value->type = JENTRY_ISBOOL_TRUE;
	else if (skip(scanner, "false", 5))
		value->type = JENTRY_ISBOOL_FALSE;
	else if (skip(scanner, "null", 4))
		value->type = JENTRY_ISNULL;
	else
	{
		value->type = JENTRY_ISNUMERIC;
		value->text = scanner->at;
		while (scanner->at < scanner->end && *scanner->at >= '-' && *scanner->at <= '9')
			scanner->at++;
		value->length = (int) (scanner->at - value->text);
		valid = value->length > 0;
	}
	value->next = scanner->count;
	return valid;
}

static inline char *
pad_to_int(char *out)
{
	memset(out, 0, sizeof(int32));
	return (char *) INTALIGN(out);
}

static inline char *
put_string(char *out, const Value *value)
{
	const char *end = value->text + value->length;
	int step;

	if (likely(!value->has_escapes))
	{
		memcpy(out, value->text, value->length);
		return out + value->length;
	}
	for (const char *at = value->text; at < end; at += step)
	{
		step = 1;
		if (*at == '\\')
			*out++ = unescape(at, end, &step);
		else
			*out++ = *at;
	}
	return out;
}

static char *put_container(char *out, const Value *first, int count, uint32 flags);

/* These return where the output ends, or NULL. */
static inline char *
put_value(char *out, const Value *value)
{
	int length;

	switch (value->type)
	{
		case JENTRY_ISSTRING:
			return put_string(out, value);
		case JENTRY_ISNUMERIC:
			out = pad_to_int(out);
			length = decode_decimal(value->text, value->length, out + VARHDRSZ);
			if (length < 0)
				return NULL;
			SET_VARSIZE(out, VARHDRSZ + length);
			return out + VARHDRSZ + length;
		case JENTRY_ISCONTAINER:
			return put_container(out, value + 1, value->length,
								 value->is_object ? JB_FOBJECT : JB_FARRAY);
		default:
			return out;
	}
}

/* An object has all its keys first, then all its values. */
static char *
put_container(char *out, const Value *first, int count, uint32 flags)
{
	JsonbContainer *container = (JsonbContainer *) pad_to_int(out);
	int passes = (flags & JB_FOBJECT) ? 2 : 1;
	char *data = (char *) &container->children[(ptrdiff_t) passes * count];
	int position = 0;

	container->header = (uint32) count | flags;
	out = data;
	for (int pass = 0; pass < passes; pass++)
	{
		const Value *child = first;

		for (int i = 0; i < count; i++, position++)
		{
			const Value *value = child + pass;
			char *start = out;

			if ((out = put_value(out, value)) == NULL)
				return NULL;
			container->children[position] =
				value->type | (position % JB_OFFSET_STRIDE == 0 ?
								   (JEntry) (out - data) | JENTRY_HAS_OFF :
								   (JEntry) (out - start));
			child = &values[child[passes - 1].next];
		}
	}
	return out;
}

bool
decode_jsonb(const char *data, int length, StringInfo out)
{
	Scanner scanner = {data + 1, data + length, 0};
	char *end;

	if (length < 2 || length > MAX_LENGTH || data[0] != SENT_VERSION)
		return false;

	/* Each value but the first and last takes two bytes or more, nesting aside. */
	if (values == NULL)
		values = MemoryContextAlloc(TopMemoryContext,
									sizeof(Value) * (MAX_LENGTH / 2 + MAX_DEPTH + 4));
	if (!scan_value(&scanner, 0) || scanner.at != scanner.end)
		return false;
	verify_text(data + 1, length - 1);

	resetStringInfo(out);
	enlargeStringInfo(out, MAX_GROWTH * (length + 1));
	if (values[0].type == JENTRY_ISCONTAINER)
		end = put_value(out->data + VARHDRSZ, values);
	else
		end = put_container(out->data + VARHDRSZ, values, 1, JB_FARRAY | JB_FSCALAR);
	if (end != NULL)
		out->len = (int) (end - out->data);
	return end != NULL;
}
