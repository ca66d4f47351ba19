/*
 * refill.c
 *		Publishing a work table row by row, for a target whose files cannot be swapped.
 *
 * Rows go in as logical replication applies them: they are decoded for
 * subscribers, and only ALWAYS and REPLICA triggers fire.  Setting
 * session_replication_role would do that too, but also for every other table that
 * the target's code writes to, which its owner has no right to ask.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_publication.h"
#include "commands/trigger.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/shaper.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/progress.h"
#include "util/sql.h"

typedef struct Refill
{
	Relation rel;
	Scope scope;
	EState *estate;
	ResultRelInfo *info;
	bool fires; /* triggers of the user's */
	TupleTableSlot *slot;
} Refill;

static bool
choose_triggers(TriggerDesc *triggers)
{
	bool fires = false;

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];
		bool wanted = trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
					  trigger->tgenabled == TRIGGER_FIRES_ON_REPLICA;

		fires |= wanted;
		trigger->tgenabled = wanted || trigger->tgfoid == F_UNIQUE_KEY_RECHECK ?
								 TRIGGER_FIRES_ALWAYS :
								 TRIGGER_DISABLED;
	}
	return fires;
}

static Refill *
refill_begin(Oid relid)
{
	Refill *refill = palloc(sizeof(Refill));

	refill->rel = table_open(relid, RowExclusiveLock);
	refill->scope = scope_enter(refill->rel->rd_rel->relowner);
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());

	refill->estate = executor_state_for(refill->rel);
	refill->estate->es_snapshot = GetActiveSnapshot();
	refill->estate->es_output_cid = GetCurrentCommandId(true);
	refill->info = makeNode(ResultRelInfo);
	InitResultRelInfo(refill->info, refill->rel, 1, NULL, 0);
	refill->fires = choose_triggers(refill->info->ri_TrigDesc);
	refill->slot = table_slot_create(refill->rel, &refill->estate->es_tupleTable);
	spare_unvalidated_checks(refill->info, refill->estate);
	ExecOpenIndices(refill->info, false);

	/* AFTER triggers find the table here, rather than open it in some subtransaction. */
	refill->estate->es_opened_result_relations = list_make1(refill->info);
	AfterTriggerBeginQuery();
	return refill;
}

static void
refill_end(Refill *refill)
{
	AfterTriggerEndQuery(refill->estate);
	ExecResetTupleTable(refill->estate->es_tupleTable, false);
	ExecCloseResultRelations(refill->estate);
	FreeExecutorState(refill->estate);
	PopActiveSnapshot();
	scope_leave(refill->scope);
	table_close(refill->rel, NoLock);
	CommandCounterIncrement();
}

/* Subscribers could not follow the deletion of rows that have no replica identity. */
bool
refill_must_truncate(Oid leaf)
{
	Relation rel = table_open(leaf, AccessShareLock);
	PublicationDesc published;
	bool identified = rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL ||
					  OidIsValid(RelationGetReplicaIndex(rel));

	RelationBuildPublicationDesc(rel, &published);
	table_close(rel, NoLock);
	return published.pubactions.pubdelete &&
		   !(identified && published.rf_valid_for_delete &&
			 published.cols_valid_for_delete);
}

/* Deleting lets readers go on seeing the old rows meanwhile. */
void
refill_clear(Oid leaf)
{
	Refill *refill;
	TableScanDesc scan;
	EPQState recheck;

	if (refill_must_truncate(leaf))
	{
		sql_command(psprintf("TRUNCATE ONLY %s", relation_name(leaf)));
		return;
	}

	refill = refill_begin(leaf);
	EvalPlanQualInit(&recheck, refill->estate, NULL, NIL, -1, NIL);
	scan = table_beginscan(refill->rel, refill->estate->es_snapshot, 0, NULL);
	while (table_scan_getnextslot(scan, ForwardScanDirection, refill->slot))
	{
		ResetPerTupleExprContext(refill->estate);
		ExecSimpleRelationDelete(refill->info, refill->estate, &recheck, refill->slot);
		progress_beat();
	}
	table_endscan(scan);
	EvalPlanQualEnd(&recheck);
	refill_end(refill);
}

static void
insert_row(Refill *refill)
{
	ExecSimpleRelationInsert(refill->info, refill->estate, refill->slot);
}

static void
insert_row_with_after_triggers(void *argument)
{
	Refill *refill = argument;

	AfterTriggerBeginQuery();
	insert_row(refill);
	AfterTriggerEndQuery(refill->estate);
}

/* By now only a trigger can object to a row, so only then is each tried on its own. */
void
refill_insert(Oid leaf, Oid work_id, BadRowSink *sink)
{
	Relation work = table_open(work_id, AccessShareLock);
	Refill *refill = refill_begin(leaf);
	TupleTableSlot *staged = table_slot_create(work, &refill->estate->es_tupleTable);
	TableScanDesc scan =
		table_beginscan_strat(work, refill->estate->es_snapshot, 0, NULL, true, false);

	work_table_check_layout(work, RelationGetDescr(refill->rel));
	while (table_scan_getnextslot(scan, ForwardScanDirection, staged))
	{
		MemoryContext old;
		ErrorData *error;

		ResetPerTupleExprContext(refill->estate);
		old = MemoryContextSwitchTo(GetPerTupleMemoryContext(refill->estate));
		ExecCopySlot(refill->slot, staged);
		if (!(sink->tolerant && refill->fires))
			insert_row(refill);
		else
		{
			/* AFTER triggers reset the per-tuple context, and the error must outlive
			 * that. */
			MemoryContextSwitchTo(old);
			if ((error = attempt_call(insert_row_with_after_triggers, refill)) != NULL)
				bad_row_report(sink, work, &staged->tts_tid, error);
		}
		MemoryContextSwitchTo(old);
		progress_beat();
	}
	table_endscan(scan);
	refill_end(refill);
	table_close(work, NoLock);
}

/* Fire the target's statement-level triggers, before or after its leaves are filled. */
void
refill_statement_triggers(Oid target, bool before)
{
	Refill *refill = refill_begin(target);

	if (before)
		ExecBSInsertTriggers(refill->estate, refill->info);
	else
		ExecASInsertTriggers(refill->estate, refill->info, NULL);
	refill_end(refill);
}
