/*
 * bad_row.c
 *		Handing over rows that the target will not take.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/bad_row.h"
#include "util/json.h"

Jsonb *
bad_row_json(TupleDesc desc, HeapTuple tuple)
{
	TupleDesc shown = CreateTupleDescCopy(desc);
	Datum json;

	/* A json value may be one that jsonb refuses, and the very reason why we are here. */
	for (int i = 0; i < shown->natts; i++)
		if (TupleDescAttr(shown, i)->atttypid == JSONOID)
			TupleDescAttr(shown, i)->atttypid = TEXTOID;
	shown->tdtypeid = RECORDOID;
	shown->tdtypmod = -1;

	json = DirectFunctionCall1(row_to_json,
							   heap_copy_tuple_as_datum(tuple, BlessTupleDesc(shown)));
	return json_parse(TextDatumGetCString(json));
}

void
bad_row_report(BadRowSink *sink, Relation work, ItemPointer tid, ErrorData *error)
{
	TupleTableSlot *slot = table_slot_create(work, NULL);
	Jsonb *row;

	if (!table_tuple_fetch_row_version(work, tid, SnapshotAny, slot))
		elog(ERROR, "row of work table \"%s\" is gone", RelationGetRelationName(work));
	row = bad_row_json(RelationGetDescr(work), ExecCopySlotHeapTuple(slot));
	ExecDropSingleTupleTableSlot(slot);
	sink->reject(sink, RelationGetRelid(work), error, row);
}

/* For a work table that is going to be published as it is. */
void
bad_row_remove(BadRowSink *sink, Relation work, ItemPointer tid, ErrorData *error)
{
	bad_row_report(sink, work, tid, error);
	simple_heap_delete(work, tid);
	CommandCounterIncrement();
}
