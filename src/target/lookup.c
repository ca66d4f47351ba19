/*
 * lookup.c
 *		Finding the row of a table that has given values in some columns.
 *
 * The best B-tree narrows the search, and the stored images decide it.  Both rows
 * came from the same source, so that is exact, and it needs no equality operator.
 * The server's routine for this opens the index and locks the row each time.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/compare.h"
#include "target/replica.h"

struct Lookup
{
	Replica *replica;
	MemoryContext context;
	const List *attnums;
	Relation index;	  /* or NULL */
	bool is_decisive; /* the index allows only one row with the values */
	IndexScanDesc scan;
	int key_count;
	ScanKeyData keys[INDEX_MAX_KEYS];
};

/* How many of the index's leading columns we have values for. */
static int
usable_columns(Relation index, const IndexInfo *info, const List *attnums)
{
	int count = 0;

	if (index->rd_rel->relam != BTREE_AM_OID || !index->rd_index->indisvalid ||
		info->ii_Predicate != NIL)
		return 0;
	while (count < info->ii_NumIndexKeyAttrs &&
		   list_member_int(attnums, info->ii_IndexAttrNumbers[count]))
		count++;
	return count;
}

static void
choose_index(Lookup *lookup)
{
	const ResultRelInfo *info = lookup->replica->info;

	for (int i = 0; i < info->ri_NumIndices && !lookup->is_decisive; i++)
	{
		Relation index = info->ri_IndexRelationDescs[i];
		int count = usable_columns(index, info->ri_IndexRelationInfo[i], lookup->attnums);
		bool is_decisive = count == IndexRelationGetNumberOfKeyAttributes(index) &&
						   index->rd_index->indisunique && index->rd_index->indimmediate;

		for (int k = 0; k < count; k++)
			is_decisive &= TupleDescAttr(lookup->replica->rel->rd_att,
										 index->rd_index->indkey.values[k] - 1)
							   ->attnotnull;
		if (is_decisive || count > lookup->key_count)
		{
			lookup->index = index;
			lookup->key_count = count;
			lookup->is_decisive = is_decisive;
		}
	}
}

Lookup *
lookup_begin(Replica *replica, const List *attnums)
{
	Lookup *lookup = palloc0(sizeof(Lookup));
	Relation index;

	lookup->replica = replica;
	lookup->context = CurrentMemoryContext;
	lookup->attnums = attnums;
	choose_index(lookup);
	if ((index = lookup->index) == NULL)
		return lookup;

	equality_keys(index, lookup->keys, lookup->key_count);
	lookup->scan =
		index_beginscan(replica->rel, index, SnapshotSelf, NULL, lookup->key_count, 0);
	return lookup;
}

static bool
has_values(const Lookup *lookup, const TupleTableSlot *wanted)
{
	TupleTableSlot *found = lookup->replica->found;
	ListCell *cell;

	if (lookup->is_decisive)
		return true;
	slot_getallattrs(found);
	foreach (cell, lookup->attnums)
		if (!same_image(found, lfirst_int(cell) - 1, wanted, lfirst_int(cell) - 1))
			return false;
	return true;
}

/* A scan allocates as it goes, and keeps that for its later searches. */
static bool
search_index(Lookup *lookup, const TupleTableSlot *wanted)
{
	MemoryContext old = MemoryContextSwitchTo(lookup->context);
	bool found = false;

	for (int k = 0; k < lookup->key_count; k++)
	{
		int i = lookup->index->rd_index->indkey.values[k] - 1;

		lookup->keys[k].sk_argument = wanted->tts_values[i];
		lookup->keys[k].sk_flags = wanted->tts_isnull[i] ? SK_ISNULL | SK_SEARCHNULL : 0;
	}
	index_rescan(lookup->scan, lookup->keys, lookup->key_count, NULL, 0);
	while (!found &&
		   index_getnext_slot(lookup->scan, ForwardScanDirection, lookup->replica->found))
		found = has_values(lookup, wanted);
	MemoryContextSwitchTo(old);
	return found;
}

static bool
search_table(const Lookup *lookup, const TupleTableSlot *wanted)
{
	TableScanDesc scan = table_beginscan(lookup->replica->rel, SnapshotSelf, 0, NULL);
	bool found = false;

	while (!found &&
		   table_scan_getnextslot(scan, ForwardScanDirection, lookup->replica->found))
		found = has_values(lookup, wanted);
	if (found)
		ExecMaterializeSlot(lookup->replica->found);
	table_endscan(scan);
	return found;
}

/* False if another session has changed it meanwhile. */
static bool
lock_found(Replica *replica)
{
	ItemPointerData tid = replica->found->tts_tid;
	TM_FailureData failure;

	return table_tuple_lock(replica->rel, &tid, GetActiveSnapshot(), replica->found,
							GetCurrentCommandId(true), LockTupleExclusive, LockWaitBlock,
							0, &failure) == TM_Ok;
}

/*
 * Leave the row in the replica's "found".  Without "lock", changing it fails if
 * another session gets there first.
 */
bool
lookup_find(Lookup *lookup, TupleTableSlot *wanted, bool lock)
{
	/* We may have written the row ourselves. */
	CommandCounterIncrement();
	slot_getallattrs(wanted);
	while (lookup->index ? search_index(lookup, wanted) : search_table(lookup, wanted))
		if (!lock || lock_found(lookup->replica))
			return true;
	return false;
}

void
lookup_end(Lookup *lookup)
{
	if (lookup->scan != NULL)
		index_endscan(lookup->scan);
}
