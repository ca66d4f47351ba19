/*
 * refill.c
 *		Publishing a work table row by row, for a target whose files cannot be swapped.
 *
 * Rows go in as logical replication applies them; see replica.c.  Leaves whose rows are
 * on other servers are left to the caller.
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
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/apply.h"
#include "target/inspect.h"
#include "target/replica.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/progress.h"
#include "util/sql.h"

/* A Replica in a statement of its own, whose AFTER triggers fire at the end. */
typedef struct Refill
{
	Replica *replica;
	Scope scope;
	MemoryContext outer;
} Refill;

static Replica *
refill_begin(Refill *refill, Oid relid)
{
	refill->scope = scope_enter(target_owner(relid));
	CommandCounterIncrement();
	refill->replica = replica_open(relid);
	refill->outer = MemoryContextSwitchTo(refill->replica->estate->es_query_cxt);
	PushActiveSnapshot(refill->replica->estate->es_snapshot);
	AfterTriggerBeginQuery();
	return refill->replica;
}

static void
refill_end(const Refill *refill)
{
	AfterTriggerEndQuery(refill->replica->estate);
	PopActiveSnapshot();
	MemoryContextSwitchTo(refill->outer);
	replica_close(refill->replica);
	scope_leave(refill->scope);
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
						"The table has to be truncated, and that is not published."),
					errhint(
						"Give the table a primary key, or set its REPLICA IDENTITY."));
		}
}

/*
 * Is it unable to delete its rows, or would subscribers be unable to follow that?  Raises
 * an error if they could not follow a TRUNCATE either.
 */
bool
refill_must_truncate(Oid target)
{
	bool must = target_is_columnar(target);

	foreach_oid (leaf, target_leaves(target))
		must |= lacks_replica_identity(leaf);
	if (must)
		check_truncate_is_sent(target);
	return must;
}

static void
truncate_leaf(Oid leaf)
{
	Refill refill;
	Relation rel = refill_begin(&refill, leaf)->rel;

	CheckTableForSerializableConflictIn(rel);
	RelationSetNewRelfilenumber(rel, rel->rd_rel->relpersistence);
	if (OidIsValid(rel->rd_rel->reltoastrelid))
	{
		Relation toast = table_open(rel->rd_rel->reltoastrelid, AccessExclusiveLock);

		RelationSetNewRelfilenumber(toast, toast->rd_rel->relpersistence);
		table_close(toast, NoLock);
	}
	pgstat_count_truncate(rel);
	refill_end(&refill);
	reindex_relation(NULL, leaf, REINDEX_REL_PROCESS_TOAST, &(ReindexParams){0});
}

static void
fire_truncate_triggers(const List *tree, void (*fire)(EState *, ResultRelInfo *))
{
	foreach_oid (relid, tree)
	{
		Refill refill;
		Replica *table = refill_begin(&refill, relid);

		fire(table->estate, table->info);
		refill_end(&refill);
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
		if (!target_is_remote(leaf))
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
	Refill refill;
	Replica *table = refill_begin(&refill, leaf);
	TableScanDesc scan = table_beginscan(table->rel, table->estate->es_snapshot, 0, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, table->found))
	{
		ResetPerTupleExprContext(table->estate);
		ExecSimpleRelationDelete(table->info, table->estate, &table->recheck,
								 table->found);
		progress_beat();
	}
	table_endscan(scan);
	refill_end(&refill);
}

/* The transition table of statement-level triggers, if any: all that the target holds. */
static TransitionCaptureState *
capture_rows(const Replica *root, CmdType command)
{
	Oid target = RelationGetRelid(root->rel);
	TransitionCaptureState *capture =
		MakeTransitionCaptureState(root->info->ri_TrigDesc, target, command);

	foreach_oid (leaf, capture ? target_leaves(target) : NIL)
	{
		Relation rel = table_open(leaf, NoLock);
		ResultRelInfo *info = makeNode(ResultRelInfo);
		TupleTableSlot *slot = table_slot_create(rel, NULL);
		TableScanDesc scan;

		if (target_is_remote(leaf))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a trigger's transition table cannot hold the rows of %s",
						   relation_label(leaf)),
					errhint("Disable the trigger, and resume the job."));
		scan = table_beginscan(rel, root->estate->es_snapshot, 0, NULL);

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
	Refill refill;
	Replica *root;

	apply_check_constraints_at_once();
	if (refill_must_truncate(target))
	{
		truncate_target(target);
		return;
	}

	root = refill_begin(&refill, target);
	ExecBSDeleteTriggers(root->estate, root->info);
	old_rows = capture_rows(root, CMD_DELETE);
	foreach_oid (leaf, target_leaves(target))
		if (!target_is_remote(leaf))
			delete_rows(leaf);
	ExecASDeleteTriggers(root->estate, root->info, old_rows);
	refill_end(&refill);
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
	Refill refill;
	Replica *table = refill_begin(&refill, insertion->leaf);
	List **slots = &table->estate->es_tupleTable;
	TupleTableSlot *staged = table_slot_create(insertion->work, slots);
	TupleTableSlot *row = table_slot_create(table->rel, slots);
	TableScanDesc scan = row_span_scan(insertion->work, insertion->span);

	work_table_check_layout(insertion->work, RelationGetDescr(table->rel));
	while (table_scan_getnextslot_tidrange(scan, ForwardScanDirection, staged))
	{
		ResetPerTupleExprContext(table->estate);
		ExecSimpleRelationInsert(table->info, table->estate, ExecCopySlot(row, staged));
		progress_beat();
	}
	table_endscan(scan);
	refill_end(&refill);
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
	Refill refill;
	Replica *root = refill_begin(&refill, target);

	if (before)
		ExecBSInsertTriggers(root->estate, root->info);
	else
		ExecASInsertTriggers(root->estate, root->info, capture_rows(root, CMD_INSERT));
	refill_end(&refill);
}
