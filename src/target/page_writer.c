/*
 * page_writer.c
 *		Filling a work table's pages with frozen tuples.
 *
 * Frozen rows outlive a rollback.  What makes them count is the extent that the
 * caller commits; seal.c empties every other page.  TOAST chunks are ordinary
 * rows, and roll back.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/heaptoast.h"
#include "utils/memutils.h"

#include "compat.h"
#include "target/chunk.h"
#include "target/compress.h"
#include "target/page_writer.h"

#define MEMORY_PAGES ((16 * 1024 * 1024) / BLCKSZ)

struct PageWriter
{
	Relation work;
	Size reserved; /* free space that the fillfactor keeps */
	MemoryContext toast_context;

	PGAlignedBlock *pages;
	int capacity;
	int used;
	PageHeader current; /* the last one used, or NULL */

	Extent extent;
	int run_capacity;
	PageRun *spare; /* pages to write over before adding new ones */
	PageRun *spare_end;
};

/*
 * The caller holds RowExclusiveLock, and may open up to writer_count writers.
 * "spare" is what an earlier reading of the same batch filled, or NULL.
 */
PageWriter *
page_writer_begin(Relation work, int writer_count, const Extent *spare)
{
	PageWriter *writer = palloc0(sizeof(PageWriter));

	writer->work = work;
	writer->reserved = RelationGetTargetPageFreeSpace(work, HEAP_DEFAULT_FILLFACTOR);
	writer->capacity = Max(Min(MEMORY_PAGES / writer_count, MAX_CHUNK_PAGES), 1);
	writer->pages = chunk_allocate(writer->capacity);
	writer->extent.work_table = RelationGetRelid(work);
	writer->run_capacity = 8;
	writer->extent.runs = palloc(sizeof(PageRun) * writer->run_capacity);
	if (spare != NULL)
	{
		writer->spare = spare->runs;
		writer->spare_end = spare->runs + spare->run_count;
	}
	return writer;
}

static void
add_to_extent(PageWriter *writer, PageRun run)
{
	Extent *extent = &writer->extent;

	if (extent->run_count > 0)
	{
		PageRun *last = &extent->runs[extent->run_count - 1];

		if (last->first + last->count == run.first)
		{
			last->count += run.count;
			return;
		}
	}
	if (extent->run_count == writer->run_capacity)
		extent->runs =
			repalloc(extent->runs, sizeof(PageRun) * (writer->run_capacity *= 2));
	extent->runs[extent->run_count++] = run;
}

static void
address_tuples(Page page, BlockNumber block)
{
	OffsetNumber last = PageGetMaxOffsetNumber(page);

	for (OffsetNumber offset = FirstOffsetNumber; offset <= last; offset++)
	{
		HeapTupleHeader tuple =
			(HeapTupleHeader) PageGetItem(page, PageGetItemId(page, offset));

		ItemPointerSet(&tuple->t_ctid, block, offset);
	}
}

/* Write as many of the pages as can go in a row. */
static PageRun
write_run(PageWriter *writer, PGAlignedBlock *pages, BlockNumber count)
{
	PageRun run;

	if (writer->spare == writer->spare_end)
		return (PageRun){chunk_append(writer->work, pages, (int) count, address_tuples),
						 count};

	run = (PageRun){writer->spare->first, Min(count, writer->spare->count)};
	chunk_overwrite(writer->work, pages, (int) run.count, run.first, address_tuples);
	writer->spare->first += run.count;
	if ((writer->spare->count -= run.count) == 0)
		writer->spare++;
	return run;
}

static void
flush_chunk(PageWriter *writer)
{
	for (int done = 0; done < writer->used;)
	{
		PageRun run = write_run(writer, writer->pages + done, writer->used - done);

		add_to_extent(writer, run);
		done += (int) run.count;
	}
	writer->used = 0;
	writer->current = NULL;
	CHECK_FOR_INTERRUPTS();
}

static inline bool
fits_current_page(const PageWriter *writer, Size size)
{
	const PageHeaderData *page = writer->current;

	/* Even tuples without columns cannot outnumber MaxHeapTuplesPerPage this way. */
	return page != NULL &&
		   page->pd_lower + sizeof(ItemIdData) + size + writer->reserved <=
			   page->pd_upper;
}

/* Returns false if that would take more than private memory. */
static inline bool
place_tuple(PageWriter *writer, HeapTuple tuple)
{
	Size size = MAXALIGN(tuple->t_len);
	PageHeader page;
	HeapTupleHeader placed;

	if (unlikely(!fits_current_page(writer, size)))
	{
		if (writer->used == writer->capacity)
			return false;
		page = writer->current = (PageHeader) writer->pages[writer->used++].data;
		*page = (PageHeaderData){.pd_flags = PD_ALL_VISIBLE,
								 .pd_lower = SizeOfPageHeaderData,
								 .pd_upper = BLCKSZ,
								 .pd_special = BLCKSZ,
								 .pd_pagesize_version = BLCKSZ | PG_PAGE_LAYOUT_VERSION};
	}

	page = writer->current;
	page->pd_upper -= size;
	*(ItemId) ((char *) page + page->pd_lower) = (ItemIdData){
		.lp_off = page->pd_upper, .lp_flags = LP_NORMAL, .lp_len = tuple->t_len};
	page->pd_lower += sizeof(ItemIdData);

	placed = (HeapTupleHeader) ((char *) page + page->pd_upper);
	memset((char *) placed + size - MAXIMUM_ALIGNOF, 0, MAXIMUM_ALIGNOF);
	memcpy(placed, tuple->t_data, tuple->t_len);
	placed->t_choice.t_heap = (HeapTupleFields){.t_xmin = FrozenTransactionId};
	placed->t_infomask = (tuple->t_data->t_infomask & ~HEAP_XACT_MASK) |
						 HEAP_XMIN_FROZEN | HEAP_XMAX_INVALID;
	writer->extent.rows++;
	return true;
}

static inline bool
needs_toasting(HeapTuple tuple)
{
	return tuple->t_len > TOAST_TUPLE_THRESHOLD || HeapTupleHasExternal(tuple);
}

/* Add a tuple if that touches nothing that a rollback would undo; else return false. */
bool
page_writer_try_put(PageWriter *writer, HeapTuple tuple)
{
	return !needs_toasting(tuple) && place_tuple(writer, tuple);
}

static HeapTuple
toast_tuple(PageWriter *writer, HeapTuple tuple)
{
	MemoryContext old;

	if (writer->toast_context == NULL)
		writer->toast_context = AllocSetContextCreate(
			GetMemoryChunkContext(writer), "bulkload toast", ALLOCSET_SMALL_SIZES);
	old = MemoryContextSwitchTo(writer->toast_context);
	tuple = heap_toast_insert_or_update(writer->work,
										compress_long_values(writer->work, tuple), NULL,
										HEAP_INSERT_SKIP_FSM | HEAP_INSERT_NO_LOGICAL);
	MemoryContextSwitchTo(old);

	if (MAXALIGN(tuple->t_len) > MaxHeapTupleSize)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("row is too big: size %u, maximum size %zu", tuple->t_len,
					   MaxHeapTupleSize),
				errhint("Give the target's wide columns a storage other than PLAIN."));
	return tuple;
}

void
page_writer_put(PageWriter *writer, HeapTuple tuple)
{
	if (needs_toasting(tuple))
		tuple = toast_tuple(writer, tuple);
	while (!place_tuple(writer, tuple))
		flush_chunk(writer);
	if (writer->toast_context != NULL)
		MemoryContextReset(writer->toast_context);
}

/* Write what is left and close the table; returns the pages to commit. */
const Extent *
page_writer_finish(PageWriter *writer)
{
	flush_chunk(writer);
	table_close(writer->work, NoLock);
	return &writer->extent;
}
