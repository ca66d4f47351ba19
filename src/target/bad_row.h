/*
 * bad_row.h
 *		Finding and handing over rows that the target will not take.
 */
#ifndef BULKLOAD_BAD_ROW_H
#define BULKLOAD_BAD_ROW_H

#include "access/relscan.h"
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

/* Rows of a work table, by their positions in it.  "end" is not among them. */
typedef struct RowSpan
{
	int64 first;
	int64 end;
} RowSpan;

/* No row has offset 0. */
#define NO_ROWS ((RowSpan){0, 1})

typedef struct BadRow
{
	int64 position;
	ErrorData *error;
} BadRow;

/* Takes all the rows, or none and returns the error. */
typedef ErrorData *SpanTaker(void *argument, RowSpan span);

extern RowSpan row_span_of_pages(int64 first_page, int64 end_page);
extern RowSpan row_span_of_table(Oid work);
extern int64 row_span_pages(RowSpan span);
extern TableScanDesc row_span_scan(Relation work, RowSpan span);
extern ItemPointerData row_position_tid(int64 position);
extern char *row_position_text(int64 position);

extern ErrorData *bad_row_error(ErrorData *error);
extern List *bad_row_search(BadRowSink *sink, Oid work, RowSpan span, SpanTaker *take,
							void *argument);
extern Jsonb *bad_row_json(TupleDesc desc, HeapTuple tuple);
extern void bad_row_report_at(BadRowSink *sink, Oid work, const BadRow *bad);
extern void bad_row_remove(BadRowSink *sink, Relation work, ItemPointer tid,
						   ErrorData *error);
extern void bad_rows_remove(BadRowSink *sink, Oid work, const List *rows);

#endif
