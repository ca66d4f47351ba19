/*
 * reader.h
 *		The interface that each transport implements.
 *
 * A reader yields the rows of one range as tuples.  They have the source's own
 * types, so reading fails only when the stream does: whatever can be wrong with
 * a single row comes to light later, where that row can be set aside.
 */
#ifndef BULKLOAD_READER_H
#define BULKLOAD_READER_H

#include "access/htup.h"
#include "access/tupdesc.h"

#include "source/describe.h"
#include "util/sql.h"

typedef enum Travel
{
	TRAVEL_NONE,	 /* a NULL that keeps the other columns in place */
	TRAVEL_AS_IS,	 /* in its binary form, or under "native" as it is stored */
	TRAVEL_EXPANDED, /* likewise, but never compressed */
	TRAVEL_AS_TEXT
} Travel;

typedef struct FetchedColumn
{
	Travel travel;
	const char *name;	  /* in the reader's query */
	RemoteColumn *remote; /* NULL under "fdw" */
} FetchedColumn;

typedef struct RowFormat
{
	TupleDesc desc;
	FetchedColumn *columns;
} RowFormat;

typedef struct Reader
{
	/* The next row, good until the next call; NULL at the end. */
	HeapTuple (*next)(struct Reader *reader);
	int64 bytes; /* received so far */
} Reader;

/* "limit" is the most rows to read, or -1. */
extern Reader *binary_reader_open(Source *source, const RowFormat *format,
								  const Range *range, int64 limit);
extern Reader *native_reader_open(Source *source, const RowFormat *format,
								  const Range *range, int64 limit,
								  const char *compression);
extern Reader *fdw_reader_open(Oid server, const RowFormat *format, const Range *range,
							   int64 limit, bool is_retry);

extern char *binary_reader_as_text(const char *expression);
extern const char *native_obstacle(Source *source);
extern void fdw_reader_close(Reader *base);
extern List *fdw_select(const char *sql);
extern Row *fdw_row(const char *sql);
extern int64 fdw_count(const Range *range);
extern int64 fdw_estimate_bytes(const Range *range);
extern bool fdw_pushes_down(const Range *range);

#endif
