/*
 * changed_rows.c
 *		Sparing an upsert's statement the rows that the target already has.
 *
 * Most rows of a refresh are unchanged, and a join is a dear way to learn that.  A
 * target that was loaded from its source has them in much the same order, so we look
 * first at the row after the last one found, and only then ask the index.  Whatever is
 * not certainly unchanged is left to the statement.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "parser/parse_relation.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "compat.h"
#include "target/apply.h"
#include "target/compare.h"
#include "util/progress.h"

/* Bounds the memory for the result. */
#define MAX_PAGES 32768

typedef struct Comparison
{
	Relation target;
	Snapshot snapshot;
	int *places;	  /* in the target, of each staged column */
	int *key_columns; /* among the staged, of each column of the index */
	ScanKey keys;
	IndexScanDesc scan;
	TupleTableSlot *found;
	ItemPointerData guess;
} Comparison;

/* Does the index allow only one row that the statement's join would match? */
static bool
decides_match(const Statement *statement, Relation target, Relation index)
{
	Form_pg_index form = index->rd_index;

	if (index->rd_rel->relam != BTREE_AM_OID || !form->indisunique ||
		!form->indimmediate || !form->indisvalid ||
		form->indnkeyatts != list_length(statement->key) ||
		RelationGetIndexExpressions(index) != NIL ||
		RelationGetIndexPredicate(index) != NIL)
		return false;
	for (int k = 0; k < form->indnkeyatts; k++)
	{
		Form_pg_attribute column =
			TupleDescAttr(target->rd_att, form->indkey.values[k] - 1);
		TypeCacheEntry *type =
			lookup_type_cache(getBaseType(column->atttypid), TYPECACHE_BTREE_OPFAMILY);
		bool is_key = false;

		foreach_ptr (char, name, statement->key)
			is_key |= namestrcmp(&column->attname, name) == 0;
		if (!is_key || index->rd_indcollation[k] != column->attcollation ||
			index->rd_opfamily[k] != type->btree_opf)
			return false;
	}
	return true;
}

static Relation
open_deciding_index(const Statement *statement, Relation target)
{
	Form_pg_class form = target->rd_rel;

	if (form->relam != HEAP_TABLE_AM_OID || form->relkind != RELKIND_RELATION ||
		form->relrowsecurity || (form->relhassubclass && !statement->only))
		return NULL;
	foreach_oid (relid, RelationGetIndexList(target))
	{
		Relation index = index_open(relid, AccessShareLock);

		if (decides_match(statement, target, index))
			return index;
		index_close(index, AccessShareLock);
	}
	return NULL;
}

/* False if the target's columns are no longer the work table's. */
static bool
match_columns(Comparison *comparison, TupleDesc staged, Relation index)
{
	int key_count = IndexRelationGetNumberOfKeyAttributes(index);
	int keys_found = 0;

	comparison->places = palloc(sizeof(int) * staged->natts);
	comparison->key_columns = palloc(sizeof(int) * key_count);
	comparison->keys = palloc(sizeof(ScanKeyData) * key_count);
	equality_keys(index, comparison->keys, key_count);
	for (int i = 0; i < staged->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(staged, i);
		int attnum =
			get_attnum(RelationGetRelid(comparison->target), NameStr(column->attname));

		if (attnum <= 0 || attnumTypeId(comparison->target, attnum) != column->atttypid)
			return false;
		comparison->places[i] = attnum - 1;
		for (int k = 0; k < key_count; k++)
			if (index->rd_index->indkey.values[k] == attnum)
			{
				comparison->key_columns[k] = i;
				keys_found++;
			}
	}
	return keys_found == key_count;
}

static bool
equals_found(const Comparison *comparison, const TupleTableSlot *row)
{
	slot_getallattrs(comparison->found);
	for (int i = 0; i < row->tts_nvalid; i++)
		if (!same_image(row, i, comparison->found, comparison->places[i]))
			return false;
	return true;
}

static bool
is_unchanged(Comparison *comparison, TupleTableSlot *row)
{
	IndexScanDesc scan = comparison->scan;
	ItemPointer guess = &comparison->guess;

	slot_getallattrs(row);
	for (int k = 0; k < scan->numberOfKeys; k++)
	{
		if (row->tts_isnull[comparison->key_columns[k]])
			return false;
		comparison->keys[k].sk_argument = row->tts_values[comparison->key_columns[k]];
	}

	if (ItemPointerIsValid(guess))
	{
		ItemPointerSetOffsetNumber(guess, ItemPointerGetOffsetNumber(guess) + 1);
		if (table_tuple_fetch_row_version(comparison->target, guess, comparison->snapshot,
										  comparison->found) &&
			equals_found(comparison, row))
			return true;
	}

	index_rescan(scan, comparison->keys, scan->numberOfKeys, NULL, 0);
	if (!index_getnext_slot(scan, ForwardScanDirection, comparison->found))
	{
		ItemPointerSetInvalid(guess);
		return false;
	}
	*guess = comparison->found->tts_tid;
	return equals_found(comparison, row);
}

static Datum
collect(Comparison *comparison, Relation work, RowSpan span)
{
	ArrayBuildState *changed = initArrayResult(TIDOID, CurrentMemoryContext, true);
	TableScanDesc rows = row_span_scan(work, span);
	TupleTableSlot *row = table_slot_create(work, NULL);

	comparison->found = table_slot_create(comparison->target, NULL);
	for (int64 seen = 0; table_scan_getnextslot_tidrange(rows, ForwardScanDirection, row);
		 seen++)
	{
		if (!is_unchanged(comparison, row))
			accumArrayResult(changed, PointerGetDatum(&row->tts_tid), false, TIDOID,
							 NULL);
		if (seen % 256 == 0)
			progress_beat();
	}
	ExecDropSingleTupleTableSlot(comparison->found);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(rows);
	return makeArrayResult(changed, CurrentMemoryContext);
}

/* A tid[] of the span's rows that may change the target.  False if we cannot tell. */
bool
changed_rows(const Portion *portion, RowSpan span, Datum *tids)
{
	Comparison comparison = {0};
	Relation index, work;
	bool can_tell;

	if (portion->statement->verb != VERB_UPSERT || row_span_pages(span) == 0 ||
		row_span_pages(span) > MAX_PAGES)
		return false;

	comparison.target = table_open(portion->statement->target, RowExclusiveLock);
	work = table_open(portion->work, AccessShareLock);
	index = open_deciding_index(portion->statement, comparison.target);
	can_tell = index != NULL && match_columns(&comparison, work->rd_att, index);
	if (can_tell)
	{
		CommandCounterIncrement();
		PushActiveSnapshot(GetTransactionSnapshot());
		comparison.snapshot = GetActiveSnapshot();
		comparison.scan =
			index_beginscan(comparison.target, index, comparison.snapshot, NULL,
							IndexRelationGetNumberOfKeyAttributes(index), 0);
		*tids = collect(&comparison, work, span);
		index_endscan(comparison.scan);
		PopActiveSnapshot();
	}
	if (index != NULL)
		index_close(index, NoLock);
	table_close(work, NoLock);
	table_close(comparison.target, NoLock);
	return can_tell;
}
