/*
 * fuzz.h
 *		A fuzzer for the code that reads what a source sends.
 *
 * It runs inside a server, under AddressSanitizer and UBSan.  Each round takes a
 * few columns of a few sample rows, encodes them as a source would, mostly damages
 * the result, and hands it to the real code.  All choices follow from one seed.
 */
#ifndef BULKLOAD_FUZZ_H
#define BULKLOAD_FUZZ_H

#include "fmgr.h"
#include "lib/stringinfo.h"

#include "source/reader.h"

#define MAX_COLUMNS 80
#define MAX_ROWS 3

typedef struct Sample
{
	RowFormat format;
	int row_count;
	Datum values[MAX_ROWS][MAX_COLUMNS];
	bool nulls[MAX_ROWS][MAX_COLUMNS];
} Sample;

/* fuzz.c */
extern int random_below(int limit);
extern void mutate(StringInfo data);
extern int sqlstate_of(void (*function)(void *), void *argument);
extern char *as_hex(const char *data, Size length);
extern void fail(const char *problem, const StringInfoData *input);

#define one_in(n) (random_below(n) == 0)

/* rows.c and blocks.c: these return whether the input was accepted. */
extern bool fuzz_row(const Sample *sample);
extern bool fuzz_block(const Sample *sample);

/* memory.c */
extern void *exact_palloc(Size size);
extern void *exact_palloc0(Size size);
extern void exact_initStringInfo(StringInfo string);
extern void exact_enlargeStringInfo(StringInfo string, int needed);
extern void exact_appendBinaryStringInfo(StringInfo string, const void *data, int length);
extern char *exact_copy(const StringInfoData *string);
extern void exact_free_all(void);

#endif
