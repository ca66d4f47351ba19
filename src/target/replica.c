/*
 * replica.c
 *		Changing single rows of a table, as logical replication does.
 *
 * The changes are decoded for subscribers, and only ALWAYS and REPLICA triggers
 * fire.  Setting session_replication_role would do that too, but also for every other
 * table that the target's code writes to, which its owner has no right to ask.
 *
 * The caller acts as the table's owner, and has begun a query for AFTER triggers.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/replica.h"
#include "target/shaper.h"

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

Replica *
replica_open(Oid relid)
{
	Replica *replica = palloc(sizeof(Replica));

	replica->rel = table_open(relid, RowExclusiveLock);
	replica->estate = executor_state_for(replica->rel);
	replica->estate->es_snapshot = RegisterSnapshot(GetLatestSnapshot());
	replica->estate->es_output_cid = GetCurrentCommandId(true);
	replica->info = makeNode(ResultRelInfo);
	InitResultRelInfo(replica->info, replica->rel, 1, NULL, 0);
	replica->fires = choose_triggers(replica->info->ri_TrigDesc);
	replica->slot = ExecInitExtraTupleSlot(
		replica->estate, RelationGetDescr(replica->rel), &TTSOpsVirtual);
	replica->found = table_slot_create(replica->rel, &replica->estate->es_tupleTable);
	spare_unvalidated_checks(replica->info, replica->estate);
	ExecOpenIndices(replica->info, false);
	EvalPlanQualInit(&replica->recheck, replica->estate, NULL, NIL, -1, NIL);
	replica->estate->es_opened_result_relations = list_make1(replica->info);
	return replica;
}

void
replica_close(Replica *replica)
{
	EvalPlanQualEnd(&replica->recheck);
	ExecResetTupleTable(replica->estate->es_tupleTable, false);
	ExecCloseResultRelations(replica->estate);
	UnregisterSnapshot(replica->estate->es_snapshot);
	FreeExecutorState(replica->estate);
	table_close(replica->rel, NoLock);
}

/* End the innermost query for AFTER triggers, whichever tables they are on. */
void
replica_fire_after_triggers(void)
{
	EState *estate = CreateExecutorState();

	AfterTriggerEndQuery(estate);
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	FreeExecutorState(estate);
}

/*
 * A user's trigger sees the tables as they were right after its row changed.  The
 * executor keeps some things in the memory that is current; this returns the caller's.
 */
static MemoryContext
before_change(Replica *replica)
{
	ResetPerTupleExprContext(replica->estate);
	if (replica->fires)
	{
		CommandCounterIncrement();
		AfterTriggerBeginQuery();
	}

	/* Even a BEFORE trigger that is disabled locks the row, which we may have written. */
	replica->estate->es_output_cid = GetCurrentCommandId(true);
	return MemoryContextSwitchTo(replica->estate->es_query_cxt);
}

static void
after_change(const Replica *replica, MemoryContext callers)
{
	MemoryContextSwitchTo(callers);
	if (replica->fires)
		replica_fire_after_triggers();
}

/* Of "slot". */
void
replica_insert(Replica *replica)
{
	MemoryContext callers = before_change(replica);

	ExecSimpleRelationInsert(replica->info, replica->estate, replica->slot);
	after_change(replica, callers);
}

/* Of "found", to "slot". */
void
replica_update(Replica *replica)
{
	MemoryContext callers = before_change(replica);

	ExecSimpleRelationUpdate(replica->info, replica->estate, &replica->recheck,
							 replica->found, replica->slot);
	after_change(replica, callers);
}

/* Of "found". */
void
replica_delete(Replica *replica)
{
	MemoryContext callers = before_change(replica);

	ExecSimpleRelationDelete(replica->info, replica->estate, &replica->recheck,
							 replica->found);
	after_change(replica, callers);
}
