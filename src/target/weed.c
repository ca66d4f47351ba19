/*
 * weed.c
 *		Removing the rows that break a unique or exclusion constraint.
 *
 * This runs only after a build has failed, on an index that was then built without
 * being enforced.  Once the rows are deleted, it is a valid one.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/nbtree.h"
#include "access/relscan.h"
#include "access/tableam.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/names.h"
#include "util/progress.h"
#include "util/sql.h"

static bool
keys_conflict(Relation index, IndexTuple left, IndexTuple right)
{
	for (int i = 1; i <= IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		bool left_null, right_null;
		Datum a = index_getattr(left, i, index->rd_att, &left_null);
		Datum b = index_getattr(right, i, index->rd_att, &right_null);

		if (left_null || right_null)
		{
			if (left_null != right_null || !index->rd_index->indnullsnotdistinct)
				return false;
		}
		else if (DatumGetInt32(FunctionCall2Coll(
					 index_getprocinfo(index, (AttrNumber) i, BTORDER_PROC),
					 index->rd_indcollation[i - 1], a, b)) != 0)
			return false;
	}
	return true;
}

/* Another index may have had the row removed already. */
static bool
is_live(Relation work, ItemPointerData tid)
{
	return table_index_fetch_tuple_check(work, &tid, SnapshotSelf, NULL);
}

static ErrorData *
duplicate_error(const char *name)
{
	return fault_make(
		ERRCODE_UNIQUE_VIOLATION,
		psprintf("duplicate key value violates unique constraint \"%s\"", name), NULL);
}

/* Equal keys are neighbours in the index; the first of them stays. */
static void
weed_duplicates(Relation work, Relation index, const char *name, BadRowSink *sink)
{
	IndexScanDesc scan = index_beginscan(work, index, SnapshotAny, NULL, 0, 0);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "bulkload weed",
												  ALLOCSET_DEFAULT_SIZES);
	IndexTuple kept = palloc0(BLCKSZ);
	ItemPointer tid;

	scan->xs_want_itup = true;
	index_rescan(scan, NULL, 0, NULL, 0);
	while ((tid = index_getnext_tid(scan, ForwardScanDirection)) != NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(context);

		if (IndexTupleSize(kept) == 0 || !keys_conflict(index, kept, scan->xs_itup) ||
			!is_live(work, kept->t_tid))
		{
			memcpy(kept, scan->xs_itup, IndexTupleSize(scan->xs_itup));
			kept->t_tid = *tid;
		}
		else if (is_live(work, *tid))
			bad_row_remove(sink, work, tid, duplicate_error(name));
		MemoryContextSwitchTo(old);
		MemoryContextReset(context);
		CHECK_FOR_INTERRUPTS();
	}
	index_endscan(scan);
	MemoryContextDelete(context);
}

typedef struct Probe
{
	Relation work;
	Relation index;
	IndexInfo *info;
	EState *estate;
	TupleTableSlot *slot;
} Probe;

static void
probe_overlaps(void *argument)
{
	Probe *probe = argument;
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	FormIndexDatum(probe->info, probe->slot, probe->estate, values, nulls);
	check_exclusion_constraint(probe->work, probe->index, probe->info,
							   &probe->slot->tts_tid, values, nulls, probe->estate, true);
}

/* From the end, so that of two rows that overlap, the earlier stays. */
static void
weed_overlaps(Relation work, Relation index, const char *name, BadRowSink *sink)
{
	Probe probe = {work, index, BuildIndexInfo(index), CreateExecutorState(),
				   table_slot_create(work, NULL)};
	ExprContext *context = GetPerTupleExprContext(probe.estate);
	ExprState *predicate = ExecPrepareQual(probe.info->ii_Predicate, probe.estate);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan_strat(work, snapshot, 0, NULL, true, false);

	context->ecxt_scantuple = probe.slot;
	while (table_scan_getnextslot(scan, BackwardScanDirection, probe.slot))
	{
		MemoryContext old = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
		ErrorData *error =
			ExecQual(predicate, context) ? attempt_call(probe_overlaps, &probe) : NULL;

		if (error != NULL)
		{
			if (error->sqlerrcode != ERRCODE_EXCLUSION_VIOLATION)
				ReThrowError(error);
			error->message =
				names_replace(error->message, RelationGetRelationName(index), name);
			bad_row_remove(sink, work, &probe.slot->tts_tid, error);
		}
		MemoryContextSwitchTo(old);
		ResetExprContext(context);
		context->ecxt_scantuple = probe.slot;
		progress_beat();
	}
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	ExecDropSingleTupleTableSlot(probe.slot);
	FreeExecutorState(probe.estate);
}

/* "name" is that of the target's index. */
void
weed_conflicts(Relation work, Relation index, const char *name, BadRowSink *sink)
{
	Scope scope = scope_enter(work->rd_rel->relowner);

	if (index->rd_index->indisexclusion)
		weed_overlaps(work, index, name, sink);
	else
		weed_duplicates(work, index, name, sink);
	scope_leave(scope);
}
