/*
 * seal.c
 *		Leaving in a work table just the rows that committed batches own.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/heaptoast.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "access/xloginsert.h"
#include "catalog/indexing.h"
#include "storage/freespace.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/progress.h"

#define PAGES_PER_MAP_BYTE (BITS_PER_BYTE / BITS_PER_HEAPBLOCK)
#define PAGES_PER_MAP_PAGE                                                               \
	((BLCKSZ - MAXALIGN(SizeOfPageHeaderData)) * PAGES_PER_MAP_BYTE)

/* Delete the TOAST chunks of rows that no longer count.  Their pages can wait. */
void
seal_release_toast(Relation work, const Extent *extent)
{
	PGAlignedBlock copy;
	Page page = copy.data;

	if (!OidIsValid(work->rd_rel->reltoastrelid))
		return;
	for (const PageRun *run = extent->runs; run < extent->runs + extent->run_count; run++)
		for (BlockNumber block = run->first; block < run->first + run->count; block++)
		{
			Buffer buffer = ReadBuffer(work, block);

			LockBuffer(buffer, BUFFER_LOCK_SHARE);
			memcpy(page, BufferGetPage(buffer), BLCKSZ);
			UnlockReleaseBuffer(buffer);

			for (int offset = PageGetMaxOffsetNumber(page); offset > 0; offset--)
			{
				ItemId item = PageGetItemId(page, offset);
				HeapTupleData tuple = {.t_len = ItemIdGetLength(item),
									   .t_data =
										   (HeapTupleHeader) PageGetItem(page, item)};

				if (ItemIdIsNormal(item) && HeapTupleHasExternal(&tuple))
					heap_toast_delete(work, &tuple, false);
			}
			CHECK_FOR_INTERRUPTS();
			progress_beat();
		}
}

/* A bit per page, set where an extent has it. */
static bits8 *
map_owned_pages(const List *extents, BlockNumber pages, int64 *rows)
{
	bits8 *owned = palloc0(pages / BITS_PER_BYTE + 1);

	foreach_ptr (Extent, extent, extents)
	{
		*rows += extent->rows;
		for (const PageRun *run = extent->runs; run < extent->runs + extent->run_count;
			 run++)
			for (BlockNumber block = run->first; block < run->first + run->count; block++)
			{
				if (block >= pages || !att_isnull(block, owned))
					ereport(ERROR, errcode(ERRCODE_WORK_TABLE_LOST),
							errmsg("page %u of a work table is missing or claimed twice",
								   block));
				owned[block / BITS_PER_BYTE] |= 1 << (block % BITS_PER_BYTE);
			}
	}
	return owned;
}

static void
empty_page(Relation work, BlockNumber block)
{
	Buffer buffer =
		ReadBufferExtended(work, MAIN_FORKNUM, block, RBM_ZERO_AND_LOCK, NULL);
	Page page = BufferGetPage(buffer);

	START_CRIT_SECTION();
	PageInit(page, BLCKSZ, 0);
	PageSetAllVisible(page);
	MarkBufferDirty(buffer);
	log_newpage_buffer(buffer, true);
	END_CRIT_SECTION();
	UnlockReleaseBuffer(buffer);

	RecordPageWithFreeSpace(work, block, MaxHeapTupleSize);
	CHECK_FOR_INTERRUPTS();
	progress_beat();
}

/* Mark every page all-visible and all-frozen, a whole page of the map at a time. */
static void
fill_visibility_map(Relation work, BlockNumber pages)
{
	for (uint64 first = 0; first < pages; first += PAGES_PER_MAP_PAGE)
	{
		uint64 count = Min(pages - first, PAGES_PER_MAP_PAGE);
		Buffer buffer = InvalidBuffer;
		bits8 *map;

		visibilitymap_pin(work, (BlockNumber) first, &buffer);
		LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
		map = (bits8 *) PageGetContents(BufferGetPage(buffer));

		START_CRIT_SECTION();
		memset(map, 0xFF, count / PAGES_PER_MAP_BYTE);
		if (count % PAGES_PER_MAP_BYTE != 0)
			map[count / PAGES_PER_MAP_BYTE] =
				(1 << (count % PAGES_PER_MAP_BYTE * BITS_PER_HEAPBLOCK)) - 1;
		MarkBufferDirty(buffer);
		log_newpage_buffer(buffer, false);
		END_CRIT_SECTION();
		UnlockReleaseBuffer(buffer);
	}
}

/* The planner will need these for key checks and for applying. */
static void
record_size(Relation work, BlockNumber pages, int64 rows)
{
	Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
	HeapTuple tuple =
		SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(RelationGetRelid(work)));
	Form_pg_class class = (Form_pg_class) GETSTRUCT(tuple);

	class->relpages = (int32) pages;
	class->relallvisible = (int32) pages;
	class->reltuples = (float4) rows;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}

/* The caller has shut writers out, and only then fetched the extents. */
void
seal_work_table(Relation work, const List *extents)
{
	BlockNumber pages = RelationGetNumberOfBlocks(work);
	int64 rows = 0;
	bits8 *owned = map_owned_pages(extents, pages, &rows);
	bool emptied = false;

	for (BlockNumber block = 0; block < pages; block++)
		if (att_isnull(block, owned))
		{
			empty_page(work, block);
			emptied = true;
		}
	if (emptied)
		FreeSpaceMapVacuum(work);
	fill_visibility_map(work, pages);
	record_size(work, pages, rows);
}
