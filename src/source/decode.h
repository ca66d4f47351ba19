/*
 * decode.h
 *		From a row of binary COPY to a heap tuple.
 */
#ifndef BULKLOAD_DECODE_H
#define BULKLOAD_DECODE_H

#include "lib/stringinfo.h"
#include "port/pg_bswap.h"

#include "source/reader.h"

typedef struct Decoder Decoder;

extern Decoder *decoder_create(const RowFormat *format);
extern HeapTuple decoder_row(Decoder *decoder, const char *data, int length);
extern void report_malformed(const char *detail);
extern void verify_text(const char *data, int length);

/*
 * Shortcuts from a value's binary form to its stored one.  Each takes only what
 * a server would really send and returns false or -1 for the rest, which the
 * type's receive function then accepts or reports.  None writes a varlena header.
 */
extern int decode_numeric(const char *data, int length, char *out);
extern int decode_decimal(const char *text, int length, char *out);
extern bool decode_jsonb(const char *data, int length, StringInfo out);
extern bool decode_array(const char *data, int length, Oid element, StringInfo out);

static inline uint16
read_uint16(const char *data)
{
	uint16 value;

	memcpy(&value, data, sizeof(value));
	return pg_ntoh16(value);
}

static inline uint32
read_uint32(const char *data)
{
	uint32 value;

	memcpy(&value, data, sizeof(value));
	return pg_ntoh32(value);
}

static inline uint64
read_uint64(const char *data)
{
	uint64 value;

	memcpy(&value, data, sizeof(value));
	return pg_ntoh64(value);
}

#endif
