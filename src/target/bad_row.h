/*
 * bad_row.h
 *		Handing over rows that the target will not take.
 */
#ifndef BULKLOAD_BAD_ROW_H
#define BULKLOAD_BAD_ROW_H

#include "executor/tuptable.h"
#include "utils/jsonb.h"
#include "utils/relcache.h"

typedef struct BadRowSink
{
	/* Sets a row of a work table aside, or raises the error. */
	void (*reject)(struct BadRowSink *sink, Oid work_table, ErrorData *error, Jsonb *row);

	/* If false, the first bad row will raise its error. */
	bool tolerant;
} BadRowSink;

extern Jsonb *bad_row_json(TupleDesc desc, HeapTuple tuple);
extern void bad_row_report(BadRowSink *sink, Relation work, ItemPointer tid,
						   ErrorData *error);
extern void bad_row_remove(BadRowSink *sink, Relation work, ItemPointer tid,
						   ErrorData *error);

#endif
