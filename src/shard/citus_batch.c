/*
 * citus_batch.c
 *		Gathering the changes to a Citus table into one DELETE and one INSERT.
 *
 * A statement for each row costs a round trip to a node.  So this LiveTable takes on
 * trust that the rows it is asked for exist, and keeps each key's last state.  If that
 * proves wrong it raises an error, which cannot name the change; the caller then goes
 * through them again with citus_table.c.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_trigger.h"
#include "common/hashfn.h"
#include "utils/array.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "compat.h"
#include "shard/shard.h"
#include "target/compare.h"
#include "util/names.h"

#define BATCH_BYTES (8 * 1024 * 1024)

typedef struct Pending
{
	HeapTuple key;	/* a row with nulls in all other columns */
	bool is_stored; /* the nodes have an older row, which is to be deleted */
	HeapTuple row;	/* to be inserted, or NULL */
} Pending;

typedef struct CitusBatch
{
	LiveTable base;
	LiveTable *single; /* for what cannot be gathered */
	TupleDesc desc;
	List *key; /* numbers of the primary key's columns */

	MemoryContext context;
	HTAB *pending;
	TupleTableSlot *found; /* the key that find() was given; empty if "single" has it */
} CitusBatch;

static uint32
hash_key(const void *pointer, Size size)
{
	HeapTuple key = *(const HeapTuple *) pointer;

	return hash_bytes((unsigned char *) GETSTRUCT(key),
					  (int) key->t_len - key->t_data->t_hoff);
}

static int
compare_keys(const void *left, const void *right, Size size)
{
	HeapTuple a = *(const HeapTuple *) left;
	HeapTuple b = *(const HeapTuple *) right;

	return a->t_len != b->t_len ||
		   memcmp(GETSTRUCT(a), GETSTRUCT(b), a->t_len - a->t_data->t_hoff) != 0;
}

static void
forget_pending(CitusBatch *batch)
{
	HASHCTL shape = {.keysize = sizeof(HeapTuple),
					 .entrysize = sizeof(Pending),
					 .hash = hash_key,
					 .match = compare_keys,
					 .hcxt = batch->context};

	MemoryContextReset(batch->context);
	batch->pending = hash_create("bulkload pending rows", 256, &shape,
								 HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}

static void
give_up(void)
{
	ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("the target does not have the rows that the changes expect"));
}

static char *
delete_text(const CitusBatch *batch)
{
	List *names = NIL;
	List *conditions = NIL;
	ListCell *cell;

	foreach (cell, batch->key)
	{
		Form_pg_attribute column = TupleDescAttr(batch->desc, lfirst_int(cell) - 1);
		char *name = pstrdup(quote_identifier(NameStr(column->attname)));

		names = lappend(names, name);
		conditions = lappend(conditions, equality_text(psprintf("t.%s", name),
													   psprintf("s.%s", name), column));
	}

	/* With OFFSET, Citus sends the keys to each node, not the rows to each shard. */
	return psprintf(
		"DELETE FROM %s AS t"
		" USING (SELECT %s FROM pg_catalog.unnest($1) OFFSET 0) AS s WHERE %s",
		relation_name(RelationGetRelid(batch->base.root)), names_join(names, ", "),
		names_join(conditions, " AND "));
}

static char *
insert_text(const CitusBatch *batch)
{
	Oid target = RelationGetRelid(batch->base.root);

	return shard_insert_text(
		target, psprintf("SELECT %s FROM pg_catalog.unnest($1)", shard_columns(target)));
}

/* The statement has to change as many rows as it is given. */
static void
run_for_rows(const CitusBatch *batch, const char *sql, const List *rows)
{
	ArrayBuildState *array = NULL;
	SqlArg argument = {get_array_type(batch->desc->tdtypeid)};

	if (rows == NIL)
		return;
	foreach_ptr (HeapTupleData, row, rows)
		array = accumArrayResult(array, heap_copy_tuple_as_datum(row, batch->desc), false,
								 batch->desc->tdtypeid, CurrentMemoryContext);
	argument.value = makeArrayResult(array, CurrentMemoryContext);
	if (shard_run(sql, &argument, 1) != list_length(rows))
		give_up();
}

static void
flush(CitusBatch *batch)
{
	MemoryContext old = MemoryContextSwitchTo(batch->context);
	Scope scope = scope_enter(batch->base.root->rd_rel->relowner);
	List *deleted = NIL;
	List *inserted = NIL;
	HASH_SEQ_STATUS all;
	Pending *pending;

	hash_seq_init(&all, batch->pending);
	while ((pending = hash_seq_search(&all)) != NULL)
	{
		if (pending->is_stored)
			deleted = lappend(deleted, pending->key);
		if (pending->row != NULL)
			inserted = lappend(inserted, pending->row);
	}
	run_for_rows(batch, delete_text(batch), deleted);
	run_for_rows(batch, insert_text(batch), inserted);
	scope_leave(scope);
	MemoryContextSwitchTo(old);
	forget_pending(batch);
}

static HeapTuple
key_of(const CitusBatch *batch, TupleTableSlot *row)
{
	bool *nulls = palloc(sizeof(bool) * batch->desc->natts);

	slot_getallattrs(row);
	for (int i = 0; i < batch->desc->natts; i++)
		nulls[i] = row->tts_isnull[i] || !list_member_int(batch->key, i + 1);
	return heap_form_tuple(batch->desc, row->tts_values, nulls);
}

static Pending *
find_pending(const CitusBatch *batch, TupleTableSlot *row)
{
	HeapTuple key = key_of(batch, row);

	return hash_search(batch->pending, &key, HASH_FIND, NULL);
}

/* Note the key's new row, or with NULL, that it has lost the one it had. */
static void
set_pending(CitusBatch *batch, TupleTableSlot *keyed, TupleTableSlot *row)
{
	MemoryContext old = MemoryContextSwitchTo(batch->context);
	HeapTuple key = key_of(batch, keyed);
	bool is_known;
	Pending *pending = hash_search(batch->pending, &key, HASH_ENTER, &is_known);

	if (!is_known)
		pending->is_stored = row == NULL;
	else if (row != NULL && pending->row != NULL)
		give_up();
	pending->row = row ? ExecCopySlotHeapTuple(row) : NULL;
	MemoryContextSwitchTo(old);

	if (MemoryContextMemAllocated(batch->context, true) > BATCH_BYTES)
		flush(batch);
}

static void
batch_insert(LiveTable *base, TupleTableSlot *row)
{
	set_pending((CitusBatch *) base, row, row);
}

static bool
batch_find(LiveTable *base, const List *attnums, TupleTableSlot *wanted, bool lock)
{
	CitusBatch *batch = (CitusBatch *) base;
	Pending *pending;

	if (list_difference_int(batch->key, attnums) != NIL)
	{
		flush(batch);
		ExecClearTuple(batch->found);
		return batch->single->find(batch->single, attnums, wanted, lock);
	}
	pending = find_pending(batch, ExecCopySlot(batch->found, wanted));
	return pending == NULL || pending->row != NULL;
}

static void
batch_remove(LiveTable *base)
{
	CitusBatch *batch = (CitusBatch *) base;

	if (TTS_EMPTY(batch->found))
		batch->single->remove(batch->single);
	else
		set_pending(batch, batch->found, NULL);
}

static bool
needs_old_row(TupleDesc desc, const bool *keeps)
{
	for (int i = 0; i < desc->natts; i++)
		if (keeps[i] && !TupleDescAttr(desc, i)->attisdropped &&
			!TupleDescAttr(desc, i)->attgenerated)
			return true;
	return false;
}

static void
batch_update(LiveTable *base, TupleTableSlot *row, const bool *keeps)
{
	CitusBatch *batch = (CitusBatch *) base;
	LiveTable *single = batch->single;

	if (TTS_EMPTY(batch->found))
		single->update(single, row, keeps);
	else if (needs_old_row(batch->desc, keeps))
	{
		if (find_pending(batch, batch->found) != NULL)
			flush(batch);
		if (!single->find(single, batch->key, batch->found, false))
			give_up();
		single->update(single, row, keeps);
	}
	else
	{
		batch_remove(base);
		batch_insert(base, row);
	}
}

static void
batch_close(LiveTable *base)
{
	CitusBatch *batch = (CitusBatch *) base;

	flush(batch);
	batch->single->close(batch->single);
}

/* Citus puts TRUNCATE triggers on all its tables; others must see each change. */
static bool
has_triggers(Relation root)
{
	for (int i = 0; root->trigdesc && i < root->trigdesc->numtriggers; i++)
		if (!TRIGGER_FOR_TRUNCATE(root->trigdesc->triggers[i].tgtype))
			return true;
	return false;
}

LiveTable *
citus_batch_open(Oid target)
{
	LiveTable *single = citus_table_open(target);
	CitusBatch *batch;

	if (has_triggers(single->root))
		return single;
	batch = palloc0(sizeof(CitusBatch));
	batch->base = (LiveTable){.root = single->root,
							  .insert = batch_insert,
							  .find = batch_find,
							  .update = batch_update,
							  .remove = batch_remove,
							  .close = batch_close};
	batch->single = single;
	batch->desc = CreateTupleDescCopyConstr(single->root->rd_att);
	batch->key = shard_primary_key(target);
	batch->context = AllocSetContextCreate(CurrentMemoryContext, "bulkload citus batch",
										   ALLOCSET_DEFAULT_SIZES);
	batch->found = MakeSingleTupleTableSlot(batch->desc, &TTSOpsVirtual);
	forget_pending(batch);
	return &batch->base;
}
