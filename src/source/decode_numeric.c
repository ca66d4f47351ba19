/*
 * decode_numeric.c
 *		Shortcuts to the stored form of numeric.
 *
 * They make the short form only, which holds all but the most extreme values: a
 * header word, then digits in base 10000.  numeric.c keeps the layout to itself,
 * but it is on disk and so cannot change.
 */
#include "postgres.h"

#include "source/decode.h"

#define BASE 10000
#define BASE_DIGITS 4
#define SENT_NEGATIVE 0x4000

#define SHORT_FORM 0x8000
#define SHORT_NEGATIVE 0x2000
#define SHORT_SCALE_SHIFT 7
#define SHORT_WEIGHT_BITS 0x7F
#define SHORT_LIMIT 63 /* of the scale, and of the weight either way */

static inline char *
put_word(char *out, int value)
{
	uint16 word = (uint16) value;

	memcpy(out, &word, sizeof(word));
	return out + sizeof(word);
}

static inline int
short_header(bool negative, int weight, int scale)
{
	return SHORT_FORM | (negative ? SHORT_NEGATIVE : 0) | (scale << SHORT_SCALE_SHIFT) |
		   (weight & SHORT_WEIGHT_BITS);
}

/* From what numeric_send() writes; returns the length. */
int
decode_numeric(const char *data, int length, char *out)
{
	int count, weight, sign, scale, hidden;
	int digit = 0;

	if (length < 8)
		return -1;
	count = read_uint16(data);
	weight = (int16) read_uint16(data + 2);
	sign = read_uint16(data + 4);
	scale = read_uint16(data + 6);
	if (length != 8 + 2 * count || (sign & ~SENT_NEGATIVE) != 0 || scale > SHORT_LIMIT ||
		abs(weight) > SHORT_LIMIT)
		return -1;
	if (count == 0 ? (weight | sign) != 0 : read_uint16(data + 8) == 0)
		return -1;

	out = put_word(out, short_header(sign != 0, weight, scale));
	for (int i = 0; i < count; i++)
	{
		digit = read_uint16(data + 8 + (ptrdiff_t) 2 * i);
		if (digit >= BASE)
			return -1;
		out = put_word(out, digit);
	}

	/* No zeros may trail, and no digits may hide beyond the scale. */
	hidden = (count - weight - 1) * BASE_DIGITS - scale;
	if (count > 0 &&
		(digit == 0 || hidden >= BASE_DIGITS || (hidden == 3 && digit % 1000 != 0) ||
		 (hidden == 2 && digit % 100 != 0) || (hidden == 1 && digit % 10 != 0)))
		return -1;
	return 2 + 2 * count;
}

/* From what numeric_out() writes; returns the length, which is at most 4 + 2 * length. */
int
decode_decimal(const char *text, int length, char *out)
{
	const char *end = text + length;
	bool negative = length > 0 && *text == '-';
	const char *point;
	char *first = out + 2;
	char *next = first;
	char *significant = first;
	int whole, scale, weight, missing;
	int digit = 0;

	text += negative;
	point = memchr(text, '.', end - text);
	whole = (int) ((point ? point : end) - text);
	scale = point ? (int) (end - point - 1) : 0;
	if (whole == 0 || whole > SHORT_LIMIT || scale > SHORT_LIMIT ||
		(point && scale == 0) || (whole > 1 && *text == '0'))
		return -1;

	weight = (whole - 1) / BASE_DIGITS;
	missing = (whole - 1) % BASE_DIGITS + 1;
	while (text < end || missing < BASE_DIGITS)
	{
		if (text == point)
			text++;
		digit *= 10;
		if (text < end)
		{
			if (*text < '0' || *text > '9')
				return -1;
			digit += *text++ - '0';
		}
		if (--missing > 0)
			continue;

		if (digit == 0 && next == first)
			weight--;
		else
			next = put_word(next, digit);
		if (digit != 0)
			significant = next;
		digit = 0;
		missing = BASE_DIGITS;
	}

	put_word(out, significant == first ? short_header(false, 0, scale) :
										 short_header(negative, weight, scale));
	return (int) (significant - out);
}
