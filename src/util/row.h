/*
 * row.h
 *		The rows of a query's result, read by column name.
 */
#ifndef BULKLOAD_ROW_H
#define BULKLOAD_ROW_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "utils/jsonb.h"

typedef struct Row
{
	TupleDesc desc;
	HeapTuple tuple;
} Row;

extern Row *row_make(TupleDesc desc, HeapTuple tuple);

/* These read NULL as zero, false or a null pointer; row_count() reads it as -1. */
extern int64 row_int(const Row *row, const char *column);
extern int64 row_count(const Row *row, const char *column);
extern Oid row_oid(const Row *row, const char *column);
extern bool row_bool(const Row *row, const char *column);
extern char *row_text(const Row *row, const char *column);
extern Jsonb *row_json(const Row *row, const char *column);
extern bytea *row_bytea(const Row *row, const char *column);

typedef void *RowReader(const Row *row);

extern List *rows_read(const List *rows, RowReader *read);

#endif
