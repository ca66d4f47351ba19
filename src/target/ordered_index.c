/*
 * ordered_index.c
 *		Building a primary key without a sort, when the source had its rows in order.
 *
 * Large tables mostly grow at their end, under a serial or a time.  Going through the
 * extents shows the rows as the source stored them, and a small window absorbs the
 * disorder that concurrent inserts leave.  At the first key that comes too late, or
 * twice, we give up, and the server builds the index and has the last word.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"

#include "compat.h"
#include "target/btree_writer.h"
#include "target/work_table.h"
#include "util/progress.h"

#define MAX_KEYS 3

/* A key may come this many rows late. */
#define WINDOW 16384
#define CAPACITY (4 * WINDOW)

typedef struct Entry
{
	int64 keys[MAX_KEYS];
	ItemPointerData tid;
} Entry;

typedef struct Ordering
{
	Relation work;
	int key_count;
	const int16 *attnums;
	BtreeWriter *writer;

	Entry *entries;
	int count;
	bool is_sorted;
	Entry last; /* that was written */
	int64 written;
	int64 expected;
	int widths[MAX_KEYS];
} Ordering;

static inline int
compare_entries(const Entry *a, const Entry *b)
{
	for (int i = 0; i < MAX_KEYS; i++)
		if (a->keys[i] != b->keys[i])
			return a->keys[i] < b->keys[i] ? -1 : 1;
	return 0;
}

#define ST_SORT sort_entries
#define ST_ELEMENT_TYPE Entry
#define ST_COMPARE(a, b) compare_entries(a, b)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static bool
sorts_as_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID || type == DATEOID ||
		   type == TIMESTAMPOID || type == TIMESTAMPTZOID;
}

bool
ordered_index_may_serve(Relation index)
{
	Form_pg_index form = index->rd_index;

	if (index->rd_rel->relam != BTREE_AM_OID || !form->indisunique ||
		form->indnatts > MAX_KEYS || form->indnatts != form->indnkeyatts ||
		RelationGetIndexExpressions(index) != NIL ||
		RelationGetIndexPredicate(index) != NIL)
		return false;
	for (int i = 0; i < form->indnatts; i++)
	{
		Oid type = TupleDescAttr(index->rd_att, i)->atttypid;

		if (!sorts_as_integer(type) || !TupleDescAttr(index->rd_att, i)->attbyval ||
			index->rd_indoption[i] != 0 || index->rd_opfamily[i] >= FirstGenbkiObjectId ||
			index->rd_opcintype[i] != type)
			return false;
	}
	return true;
}

/* As index_form_tuple() would, which takes longer than all the rest. */
static inline void
write_entry(const Ordering *ordering, const Entry *entry)
{
	int64 space[1 + MAX_KEYS] = {0};
	IndexTuple tuple = (IndexTuple) space;
	Size size = sizeof(IndexTupleData);

	for (int i = 0; i < ordering->key_count; i++)
	{
		int width = ordering->widths[i];

		size = TYPEALIGN(width, size);
		store_att_byval((char *) space + size, (Datum) entry->keys[i], width);
		size += width;
	}
	tuple->t_tid = entry->tid;
	tuple->t_info = (unsigned short) MAXALIGN(size);
	btree_writer_add(ordering->writer, tuple);
}

/* Write all but the "kept" highest. */
static bool
drain(Ordering *ordering, int kept)
{
	int count = ordering->count - kept;

	if (!ordering->is_sorted)
		sort_entries(ordering->entries, ordering->count);
	for (int i = 0; i < count; i++)
	{
		if (ordering->written++ > 0 &&
			compare_entries(&ordering->last, &ordering->entries[i]) >= 0)
			return false;
		ordering->last = ordering->entries[i];
		write_entry(ordering, &ordering->last);
	}
	memmove(ordering->entries, ordering->entries + count, sizeof(Entry) * kept);
	ordering->count = kept;
	ordering->is_sorted = true;
	return true;
}

/* False at a NULL, or at a row that has been set aside. */
static bool
collect_page(Ordering *ordering, Page page, BlockNumber block)
{
	OffsetNumber last = PageGetMaxOffsetNumber(page);

	if (!PageIsAllVisible(page) ||
		ordering->written + ordering->count > ordering->expected)
		return false;
	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
	{
		ItemId item = PageGetItemId(page, offset);
		HeapTupleData tuple = {.t_data = (HeapTupleHeader) PageGetItem(page, item)};
		Entry *entry = &ordering->entries[ordering->count++];

		if (!ItemIdIsNormal(item))
			return false;
		ItemPointerSet(&entry->tid, block, offset);
		for (int i = 0; i < ordering->key_count; i++)
		{
			bool isnull;
			Datum value = fastgetattr(&tuple, ordering->attnums[i],
									  ordering->work->rd_att, &isnull);

			if (isnull)
				return false;
			entry->keys[i] = ordering->widths[i] == 8 ? DatumGetInt64(value) :
							 ordering->widths[i] == 4 ? DatumGetInt32(value) :
														DatumGetInt16(value);
		}
		if (ordering->count > 1 && compare_entries(entry - 1, entry) > 0)
			ordering->is_sorted = false;
	}
	return true;
}

static bool
collect_run(Ordering *ordering, const PageRun *run, BufferAccessStrategy ring)
{
	bool in_order = true;

	for (BlockNumber block = run->first; in_order && block < run->first + run->count;
		 block++)
	{
		Buffer buffer =
			ReadBufferExtended(ordering->work, MAIN_FORKNUM, block, RBM_NORMAL, ring);

		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		in_order = collect_page(ordering, BufferGetPage(buffer), block);
		UnlockReleaseBuffer(buffer);
		if (in_order && ordering->count >= CAPACITY)
			in_order = drain(ordering, WINDOW);
		progress_beat();
	}
	return in_order;
}

/*
 * Fill an empty index from the extents, which are in the source's order.  If this
 * returns false, the caller must roll back.
 */
bool
ordered_index_build(Relation work, Relation index, const List *extents)
{
	Ordering ordering = {work, index->rd_index->indnatts, index->rd_index->indkey.values,
						 btree_writer_begin(index), .is_sorted = true};
	BufferAccessStrategy ring = GetAccessStrategy(BAS_BULKREAD);

	for (int i = 0; i < ordering.key_count; i++)
		ordering.widths[i] = TupleDescAttr(index->rd_att, i)->attlen;
	foreach_ptr (Extent, extent, extents)
		ordering.expected += extent->rows;
	ordering.entries = palloc0(sizeof(Entry) *
							   (Min(ordering.expected, CAPACITY) + MaxHeapTuplesPerPage));

	foreach_ptr (Extent, extent, extents)
		for (const PageRun *run = extent->runs; run < extent->runs + extent->run_count;
			 run++)
			if (!collect_run(&ordering, run, ring))
				return false;
	if (!drain(&ordering, 0) || ordering.written != ordering.expected)
		return false;
	btree_writer_finish(ordering.writer);
	return true;
}
