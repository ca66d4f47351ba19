/*
 * weed.c
 *		Removing the rows that an index will not take.
 *
 * This runs only after a build has failed, on an index that was then built without
 * being enforced, or else empty.  Once the rows are deleted, it is a valid one.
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
	ExprState *predicate;
} Probe;

/* False if a partial index has no entry for the row. */
static bool
form_entry(Probe *probe, Datum *values, bool *nulls)
{
	if (!ExecQual(probe->predicate, GetPerTupleExprContext(probe->estate)))
		return false;
	FormIndexDatum(probe->info, probe->slot, probe->estate, values, nulls);
	return true;
}

static void
probe_overlaps(void *argument)
{
	Probe *probe = argument;
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	if (form_entry(probe, values, nulls))
		check_exclusion_constraint(probe->work, probe->index, probe->info,
								   &probe->slot->tts_tid, values, nulls, probe->estate,
								   true);
}

static void
probe_insertion(void *argument)
{
	Probe *probe = argument;
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];

	if (form_entry(probe, values, nulls))
		(void) index_insert(probe->index, values, nulls, &probe->slot->tts_tid,
							probe->work, UNIQUE_CHECK_NO, false, probe->info);
}

/* Remove each row for which the function fails. */
static void
weed_rows(Relation work, Relation index, const char *name, BadRowSink *sink,
		  void (*function)(void *), ScanDirection direction)
{
	Probe probe = {work, index, BuildIndexInfo(index), CreateExecutorState(),
				   table_slot_create(work, NULL)};
	ExprContext *context = GetPerTupleExprContext(probe.estate);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan_strat(work, snapshot, 0, NULL, true, false);

	probe.predicate = ExecPrepareQual(probe.info->ii_Predicate, probe.estate);
	while (table_scan_getnextslot(scan, direction, probe.slot))
	{
		MemoryContext old = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
		ErrorData *error;

		context->ecxt_scantuple = probe.slot;
		if ((error = bad_row_error(attempt_call(function, &probe))) != NULL)
		{
			error->message =
				names_replace(error->message, RelationGetRelationName(index), name);
			bad_row_remove(sink, work, &probe.slot->tts_tid, error);
		}
		MemoryContextSwitchTo(old);
		ResetExprContext(context);
		progress_beat();
	}
	table_endscan(scan);
	index_insert_cleanup(index, probe.info);
	UnregisterSnapshot(snapshot);
	ExecDropSingleTupleTableSlot(probe.slot);
	FreeExecutorState(probe.estate);
}

/* Fill an empty index, but for rows that are too big for it or fail its expressions. */
void
weed_unindexable(Relation work, Relation index, const char *name, BadRowSink *sink)
{
	Scope scope = scope_enter(work->rd_rel->relowner);

	weed_rows(work, index, name, sink, probe_insertion, ForwardScanDirection);
	scope_leave(scope);
}

/* "name" is that of the target's index. */
void
weed_conflicts(Relation work, Relation index, const char *name, BadRowSink *sink)
{
	Scope scope = scope_enter(work->rd_rel->relowner);

	/* From the end, so that of two rows that overlap, the earlier stays. */
	if (index->rd_index->indisexclusion)
		weed_rows(work, index, name, sink, probe_overlaps, BackwardScanDirection);
	else if (index->rd_index->indisunique)
		weed_duplicates(work, index, name, sink);
	scope_leave(scope);
}
