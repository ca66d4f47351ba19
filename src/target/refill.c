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

#include "access/heapam_xlog.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "access/xloginsert.h"
#include "catalog/partition.h"
#include "catalog/pg_publication.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "pgstat.h"
#include "storage/predicate.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "shard/shard.h"
#include "target/apply.h"
#include "target/inspect.h"
#include "target/shaper.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/progress.h"
#include "util/sql.h"

typedef struct Refill
{
	Relation rel;
	Scope scope;
	MemoryContext outer;
	EState *estate;
	ResultRelInfo *info;
	TupleTableSlot *slot;
} Refill;

static void
choose_triggers(TriggerDesc *triggers)
{
	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];
		bool wanted = trigger->tgenabled == TRIGGER_FIRES_ALWAYS ||
					  trigger->tgenabled == TRIGGER_FIRES_ON_REPLICA;

		trigger->tgenabled = wanted || trigger->tgfoid == F_UNIQUE_KEY_RECHECK ?
								 TRIGGER_FIRES_ALWAYS :
								 TRIGGER_DISABLED;
	}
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
	refill->outer = MemoryContextSwitchTo(refill->estate->es_query_cxt);
	refill->estate->es_snapshot = GetActiveSnapshot();
	refill->estate->es_output_cid = GetCurrentCommandId(true);
	refill->info = makeNode(ResultRelInfo);
	InitResultRelInfo(refill->info, refill->rel, 1, NULL, 0);
	choose_triggers(refill->info->ri_TrigDesc);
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
	MemoryContextSwitchTo(refill->outer);
	FreeExecutorState(refill->estate);
	PopActiveSnapshot();
	scope_leave(refill->scope);
	table_close(refill->rel, NoLock);
	CommandCounterIncrement();
}

static bool
lacks_replica_identity(Oid leaf)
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

static List *
publications_of(Oid relid)
{
	return list_concat(list_concat(GetRelationPublications(relid),
								   GetSchemaPublications(get_rel_namespace(relid))),
					   GetAllTablesPublications());
}

/* Those who follow its deletions must also hear of a TRUNCATE. */
static void
check_truncate_is_sent(Oid target)
{
	List *above = get_rel_relispartition(target) ? get_partition_ancestors(target) : NIL;

	foreach_oid (relid, list_concat_copy(above, target_tree(target)))
		foreach_oid (id, publications_of(relid))
		{
			Publication *publication = GetPublication(id);

			if (publication->pubactions.pubdelete &&
				(!publication->pubactions.pubtruncate ||
				 (publication->pubviaroot && list_member_oid(above, relid))))
				ereport(
					ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg(
						"subscribers of publication \"%s\" would keep the old rows of %s",
						publication->name, relation_label(target)),
					errdetail(
						"The table has no replica identity, and its TRUNCATE is not published."),
					errhint(
						"Give the table a primary key, or set its REPLICA IDENTITY."));
		}
}

/*
 * Subscribers could not follow the deletion of rows that have no replica identity.
 * Raises an error if they could not follow a TRUNCATE either.
 */
bool
refill_must_truncate(Oid target)
{
	foreach_oid (leaf, target_leaves(target))
		if (lacks_replica_identity(leaf))
		{
			check_truncate_is_sent(target);
			return true;
		}
	return false;
}

static void
truncate_leaf(Oid leaf)
{
	Refill *refill = refill_begin(leaf);
	Relation rel = refill->rel;

	CheckTableForSerializableConflictIn(rel);
	RelationSetNewRelfilenumber(rel, rel->rd_rel->relpersistence);
	if (OidIsValid(rel->rd_rel->reltoastrelid))
	{
		Relation toast = table_open(rel->rd_rel->reltoastrelid, AccessExclusiveLock);

		RelationSetNewRelfilenumber(toast, toast->rd_rel->relpersistence);
		table_close(toast, NoLock);
	}
	pgstat_count_truncate(rel);
	refill_end(refill);
	reindex_relation(NULL, leaf, REINDEX_REL_PROCESS_TOAST, &(ReindexParams){0});
}

static void
fire_truncate_triggers(const List *tree, void (*fire)(EState *, ResultRelInfo *))
{
	foreach_oid (relid, tree)
	{
		Refill *refill = refill_begin(relid);

		fire(refill->estate, refill->info);
		refill_end(refill);
	}
}

/* The command would fire ordinary triggers, and refuse a table that a key refers to. */
static void
truncate_target(Oid target)
{
	List *tree = target_tree(target);
	xl_heap_truncate record = {.dbId = MyDatabaseId, .nrelids = list_length(tree)};

	foreach_oid (relid, tree)
		LockRelationOid(relid, AccessExclusiveLock);
	fire_truncate_triggers(tree, ExecBSTruncateTriggers);
	foreach_oid (leaf, target_leaves(target))
		if (!shard_is_remote(leaf))
			truncate_leaf(leaf);

	/* Only decoding reads this.  A publication may send the root alone, or the leaves. */
	if (XLogLogicalInfoActive())
	{
		Oid *relids = palloc(sizeof(Oid) * record.nrelids);

		for (int i = 0; i < list_length(tree); i++)
			relids[i] = list_nth_oid(tree, i);
		XLogBeginInsert();
		XLogRegisterData((char *) &record, SizeOfHeapTruncate);
		XLogRegisterData((char *) relids, sizeof(Oid) * record.nrelids);
		XLogSetRecordFlags(XLOG_INCLUDE_ORIGIN);
		(void) XLogInsert(RM_HEAP_ID, XLOG_HEAP_TRUNCATE);
	}
	fire_truncate_triggers(tree, ExecASTruncateTriggers);
}

/* Deleting lets readers go on seeing the old rows meanwhile. */
static void
delete_rows(Oid leaf)
{
	Refill *refill = refill_begin(leaf);
	TableScanDesc scan =
		table_beginscan(refill->rel, refill->estate->es_snapshot, 0, NULL);
	EPQState recheck;

	EvalPlanQualInit(&recheck, refill->estate, NULL, NIL, -1, NIL);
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

/* The transition table of statement-level triggers, if any: all that the target holds. */
static TransitionCaptureState *
capture_rows(Refill *root, CmdType command)
{
	Oid target = RelationGetRelid(root->rel);
	TransitionCaptureState *capture =
		MakeTransitionCaptureState(root->info->ri_TrigDesc, target, command);

	foreach_oid (leaf, capture ? target_leaves(target) : NIL)
	{
		Relation rel = table_open(leaf, NoLock);
		ResultRelInfo *info = makeNode(ResultRelInfo);
		TupleTableSlot *slot = table_slot_create(rel, NULL);
		TableScanDesc scan = table_beginscan(rel, root->estate->es_snapshot, 0, NULL);

		/* Without triggers, the calls below do nothing but capture. */
		InitResultRelInfo(info, rel, 1, leaf == target ? NULL : root->info, 0);
		info->ri_TrigDesc = NULL;
		while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
		{
			if (command == CMD_INSERT)
				ExecARInsertTriggers(root->estate, info, slot, NIL, capture);
			else
				ExecARDeleteTriggers(root->estate, info, &slot->tts_tid, NULL, capture,
									 false);
			progress_beat();
		}
		table_endscan(scan);
		ExecDropSingleTupleTableSlot(slot);
		table_close(rel, NoLock);
	}
	return capture;
}

/* Remove the old rows.  The caller has shut writers out. */
void
refill_clear(Oid target)
{
	TransitionCaptureState *old_rows;
	Refill *root;

	apply_check_constraints_at_once();
	if (refill_must_truncate(target))
	{
		truncate_target(target);
		return;
	}

	root = refill_begin(target);
	ExecBSDeleteTriggers(root->estate, root->info);
	old_rows = capture_rows(root, CMD_DELETE);
	foreach_oid (leaf, target_leaves(target))
		if (!shard_is_remote(leaf))
			delete_rows(leaf);
	ExecASDeleteTriggers(root->estate, root->info, old_rows);
	refill_end(root);
}

typedef struct Insertion
{
	Oid leaf;
	Relation work;
	RowSpan span;
} Insertion;

static void
insert_rows(void *argument)
{
	Insertion *insertion = argument;
	Refill *refill = refill_begin(insertion->leaf);
	ItemPointerData first = row_position_tid(insertion->span.first);
	ItemPointerData last = row_position_tid(insertion->span.end - 1);
	TupleTableSlot *staged =
		table_slot_create(insertion->work, &refill->estate->es_tupleTable);
	TableScanDesc scan = table_beginscan_tidrange(
		insertion->work, refill->estate->es_snapshot, &first, &last);

	work_table_check_layout(insertion->work, RelationGetDescr(refill->rel));
	while (table_scan_getnextslot_tidrange(scan, ForwardScanDirection, staged))
	{
		ResetPerTupleExprContext(refill->estate);
		ExecCopySlot(refill->slot, staged);
		ExecSimpleRelationInsert(refill->info, refill->estate, refill->slot);
		progress_beat();
	}
	table_endscan(scan);
	refill_end(refill);
}

static ErrorData *
try_span(void *argument, RowSpan span)
{
	((Insertion *) argument)->span = span;
	return attempt_call(insert_rows, argument);
}

/* All at once if they will go, so that AFTER triggers see them all.  Returns BadRows. */
List *
refill_insert(Oid leaf, Oid work, BadRowSink *sink)
{
	Insertion insertion = {leaf, table_open(work, AccessShareLock)};
	RowSpan all = row_span_of_table(work);
	List *refused = NIL;

	if (all.end > 0 && bad_row_error(try_span(&insertion, all)) != NULL)
		refused = bad_row_search(sink, work, all, try_span, &insertion);
	table_close(insertion.work, NoLock);
	return refused;
}

/* Fire the target's statement-level triggers, before or after its leaves are filled. */
void
refill_statement_triggers(Oid target, bool before)
{
	Refill *refill = refill_begin(target);

	if (before)
		ExecBSInsertTriggers(refill->estate, refill->info);
	else
		ExecASInsertTriggers(refill->estate, refill->info,
							 capture_rows(refill, CMD_INSERT));
	refill_end(refill);
}
