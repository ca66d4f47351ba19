/*
 * bad_row.c
 *		Finding and handing over rows that the target will not take.
 *
 * Rows that fail together are tried again in halves, down to single ones, so good rows
 * pay for no subtransaction of their own.  A row's position is page * SLOTS + offset.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "funcapi.h"
#include "port/pg_bitutils.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/bad_row.h"
#include "util/fault.h"
#include "util/json.h"

#define SLOTS ((int64) pg_nextpower2_32(MaxHeapTuplesPerPage + 1))

/* Where bad rows are expected, one of them undoes at most this many pages' work. */
#define TOLERANT_PAGES 32

RowSpan
row_span_of_pages(int64 first_page, int64 end_page)
{
	return (RowSpan){first_page * SLOTS, end_page * SLOTS};
}

int64
row_span_pages(RowSpan span)
{
	return (span.end - span.first) / SLOTS;
}

RowSpan
row_span_of_table(Oid work)
{
	Relation rel = table_open(work, AccessShareLock);
	RowSpan span = row_span_of_pages(0, RelationGetNumberOfBlocks(rel));

	table_close(rel, AccessShareLock);
	return span;
}

/* Under the active snapshot. */
TableScanDesc
row_span_scan(Relation work, RowSpan span)
{
	ItemPointerData first = row_position_tid(span.first);
	ItemPointerData last = row_position_tid(span.end - 1);

	return table_beginscan_tidrange(work, GetActiveSnapshot(), &first, &last);
}

ItemPointerData
row_position_tid(int64 position)
{
	ItemPointerData tid;

	ItemPointerSet(&tid, position / SLOTS, position % SLOTS);
	return tid;
}

char *
row_position_text(int64 position)
{
	return psprintf("(%u,%u)", (uint32) (position / SLOTS), (uint32) (position % SLOTS));
}

/* Passes NULL, and an error that a row may be to blame for; raises any other. */
ErrorData *
bad_row_error(ErrorData *error)
{
	if (error != NULL && !fault_blames_row(error))
		ReThrowError(error);
	return error;
}

Jsonb *
bad_row_json(TupleDesc desc, HeapTuple tuple)
{
	TupleDesc shown = CreateTupleDescCopy(desc);
	Datum json;

	/* A json value may be one that jsonb refuses, and the very reason why we are here. */
	for (int i = 0; i < shown->natts; i++)
		if (!TupleDescAttr(shown, i)->attisdropped &&
			getBaseType(TupleDescAttr(shown, i)->atttypid) == JSONOID)
			TupleDescAttr(shown, i)->atttypid = TEXTOID;
	shown->tdtypeid = RECORDOID;
	shown->tdtypmod = -1;

	json = DirectFunctionCall1(row_to_json,
							   heap_copy_tuple_as_datum(tuple, BlessTupleDesc(shown)));
	return json_parse(TextDatumGetCString(json));
}

static void
report(BadRowSink *sink, Relation work, ItemPointer tid, ErrorData *error)
{
	TupleTableSlot *slot = table_slot_create(work, NULL);
	Jsonb *row;

	if (!table_tuple_fetch_row_version(work, tid, SnapshotAny, slot))
		elog(ERROR, "row of work table \"%s\" is gone", RelationGetRelationName(work));
	row = bad_row_json(RelationGetDescr(work), ExecCopySlotHeapTuple(slot));
	ExecDropSingleTupleTableSlot(slot);
	sink->reject(sink, RelationGetRelid(work), error, row);
}

void
bad_row_report_at(BadRowSink *sink, Oid work, const BadRow *bad)
{
	Relation rel = table_open(work, AccessShareLock);
	ItemPointerData tid = row_position_tid(bad->position);

	report(sink, rel, &tid, bad->error);
	table_close(rel, NoLock);
}

static List *
search_span(BadRowSink *sink, Oid work, RowSpan span, SpanTaker *take, void *argument)
{
	ErrorData *error = bad_row_error(take(argument, span));
	int64 middle = span.first + (span.end - span.first) / 2;
	BadRow *bad;

	if (error == NULL)
		return NIL;
	if (middle > span.first)
	{
		List *early;

		FreeErrorData(error);
		early = search_span(sink, work, (RowSpan){span.first, middle}, take, argument);
		return list_concat(
			early, search_span(sink, work, (RowSpan){middle, span.end}, take, argument));
	}

	bad = palloc(sizeof(BadRow));
	*bad = (BadRow){span.first, error};

	/* An error that comes even without rows is none of theirs. */
	if ((error = take(argument, NO_ROWS)) != NULL)
		ReThrowError(error);
	bad_row_report_at(sink, work, bad);
	return list_make1(bad);
}

/* Have the good rows taken, in order.  The others go to the sink, and are returned. */
List *
bad_row_search(BadRowSink *sink, Oid work, RowSpan span, SpanTaker *take, void *argument)
{
	int64 step = sink->tolerant ? TOLERANT_PAGES * SLOTS : span.end;
	List *found = NIL;

	for (int64 first = span.first; first < span.end; first += step)
		found = list_concat(
			found, search_span(sink, work, (RowSpan){first, Min(first + step, span.end)},
							   take, argument));
	return found;
}

/* For a work table that is going to be published as it is. */
void
bad_row_remove(BadRowSink *sink, Relation work, ItemPointer tid, ErrorData *error)
{
	report(sink, work, tid, error);
	simple_heap_delete(work, tid);
	CommandCounterIncrement();
}

/* Likewise, for a List of BadRows. */
void
bad_rows_remove(BadRowSink *sink, Oid work, const List *rows)
{
	Relation rel = table_open(work, ExclusiveLock);

	foreach_ptr (BadRow, bad, rows)
	{
		ItemPointerData tid = row_position_tid(bad->position);

		bad_row_remove(sink, rel, &tid, bad->error);
	}
	table_close(rel, NoLock);
}
