/*
 * local_table.c
 *		The LiveTable of this server's own rows, in whichever partition they belong.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tupconvert.h"
#include "utils/hsearch.h"

#include "compat.h"
#include "target/inspect.h"
#include "target/live_table.h"
#include "target/replica.h"
#include "target/router.h"
#include "util/sql.h"

typedef struct Leaf
{
	Oid relid;
	Replica *replica;
	AttrMap *from_root;
	Lookup *lookup;
	const List *lookup_columns; /* as the root numbers them */
} Leaf;

typedef struct LocalTable
{
	LiveTable base;
	MemoryContext context;
	EState *estate;
	Router *router; /* NULL unless it is partitioned */
	HTAB *leaves;
	Leaf *current; /* where the last row was found */
	TupleTableSlot *moved;

	const List *routed_columns;
	bool can_route; /* they decide the partition */
} LocalTable;

static Leaf *
open_leaf(LocalTable *table, Oid relid)
{
	MemoryContext old;
	bool found;
	Leaf *leaf = hash_search(table->leaves, &relid, HASH_ENTER, &found);

	if (found)
		return leaf;
	if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot apply changes to foreign partition %s", relation_label(relid)),
			errhint("Detach it, and resume the job."));
	old = MemoryContextSwitchTo(table->context);
	*leaf = (Leaf){relid, replica_open(relid)};
	table->base.fires |= leaf->replica->fires;
	leaf->from_root = build_attrmap_by_name(RelationGetDescr(table->base.root),
											RelationGetDescr(leaf->replica->rel), false);
	MemoryContextSwitchTo(old);
	return leaf;
}

static Leaf *
leaf_for(LocalTable *table, TupleTableSlot *row)
{
	ResetPerTupleExprContext(table->estate);
	return open_leaf(
		table, RelationGetRelid(table->router ?
									router_find(table->router, row)->ri_RelationDesc :
									table->base.root));
}

static void
local_insert(LiveTable *base, TupleTableSlot *row)
{
	Leaf *leaf = leaf_for((LocalTable *) base, row);

	execute_attr_map_slot(leaf->from_root, row, leaf->replica->slot);
	replica_insert(leaf->replica);
}

static bool
decide_partition(const LocalTable *table, const List *attnums)
{
	Oid root = RelationGetRelid(table->base.root);
	List *names = NIL;
	ListCell *cell;

	foreach (cell, attnums)
		names = lappend(names, get_attname(root, (AttrNumber) lfirst_int(cell), false));
	return target_is_routed_by(root, names);
}

static bool
find_in(LocalTable *table, Leaf *leaf, const List *attnums, TupleTableSlot *wanted,
		bool lock)
{
	if (leaf->lookup == NULL || !equal(leaf->lookup_columns, attnums))
	{
		MemoryContext old = MemoryContextSwitchTo(table->context);
		List *own = NIL;

		for (int i = 0; i < leaf->from_root->maplen; i++)
			if (list_member_int(attnums, leaf->from_root->attnums[i]))
				own = lappend_int(own, i + 1);
		if (leaf->lookup != NULL)
			lookup_end(leaf->lookup);
		leaf->lookup = lookup_begin(leaf->replica, own);
		leaf->lookup_columns = attnums;
		MemoryContextSwitchTo(old);
	}
	table->current = leaf;
	return lookup_find(
		leaf->lookup, execute_attr_map_slot(leaf->from_root, wanted, leaf->replica->slot),
		lock);
}

static bool
local_find(LiveTable *base, const List *attnums, TupleTableSlot *wanted, bool lock)
{
	LocalTable *table = (LocalTable *) base;

	if (table->router != NULL && !equal(table->routed_columns, attnums))
	{
		table->can_route = decide_partition(table, attnums);
		table->routed_columns = attnums;
	}
	if (table->router == NULL || table->can_route)
		return find_in(table, leaf_for(table, wanted), attnums, wanted, lock);

	foreach_oid (relid, target_leaves(RelationGetRelid(table->base.root)))
		if (find_in(table, open_leaf(table, relid), attnums, wanted, lock))
			return true;
	return false;
}

static void
local_update(LiveTable *base, TupleTableSlot *row, const bool *keeps)
{
	LocalTable *table = (LocalTable *) base;
	Replica *replica = table->current->replica;
	const AttrMap *map = table->current->from_root;

	slot_getallattrs(replica->found);
	for (int i = 0; i < map->maplen; i++)
		if (map->attnums[i] != 0 && keeps[map->attnums[i] - 1])
		{
			row->tts_values[map->attnums[i] - 1] = replica->found->tts_values[i];
			row->tts_isnull[map->attnums[i] - 1] = replica->found->tts_isnull[i];
		}

	if (table->router == NULL || leaf_for(table, row) == table->current)
	{
		execute_attr_map_slot(table->current->from_root, row, replica->slot);
		replica_update(replica);
		return;
	}

	/* It moves to another partition. */
	ExecCopySlot(table->moved, row);
	replica_delete(replica);
	local_insert(base, table->moved);
}

static void
local_remove(LiveTable *base)
{
	replica_delete(((LocalTable *) base)->current->replica);
}

static void
local_close(LiveTable *base)
{
	LocalTable *table = (LocalTable *) base;
	HASH_SEQ_STATUS leaves;
	Leaf *leaf;

	hash_seq_init(&leaves, table->leaves);
	while ((leaf = hash_seq_search(&leaves)) != NULL)
	{
		if (leaf->lookup != NULL)
			lookup_end(leaf->lookup);
		replica_close(leaf->replica);
	}
	ExecResetTupleTable(table->estate->es_tupleTable, false);
	if (table->router != NULL)
		router_end(table->router);
	FreeExecutorState(table->estate);
	table_close(table->base.root, NoLock);
}

LiveTable *
local_table_open(Oid target)
{
	HASHCTL shape = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Leaf), .hcxt = CurrentMemoryContext};
	LocalTable *table = palloc0(sizeof(LocalTable));
	Relation root = table_open(target, RowExclusiveLock);

	table->base = (LiveTable){.root = root,
							  .insert = local_insert,
							  .find = local_find,
							  .update = local_update,
							  .remove = local_remove,
							  .close = local_close};
	table->context = CurrentMemoryContext;
	table->estate = executor_state_for(root);
	table->leaves = hash_create("bulkload live leaves", 8, &shape,
								HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	table->moved =
		ExecInitExtraTupleSlot(table->estate, RelationGetDescr(root), &TTSOpsVirtual);
	if (root->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		table->router = router_begin(root, NIL, table->estate);
	return &table->base;
}
