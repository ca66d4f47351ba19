/*
 * chunk.c
 *		Pages built in private memory, and how they get into a relation.
 *
 * New pages go straight to the file, which spares the buffer pool and writes each
 * page once.  That is safe only because the file grows by the finished pages: were
 * room reserved first, a reader could leave a buffer of zeros behind and hide them.
 * The pages may reach the disk before their WAL does, but until their transaction
 * commits, nothing counts on them.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/xloginsert.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "compat.h"
#include "target/chunk.h"

#define IO_ALIGNMENT 4096
#define FLUSH_PAGES 512

typedef struct Chunk
{
	Relation rel;
	int count;
	BlockNumber blocks[MAX_CHUNK_PAGES];
	Page pages[MAX_CHUNK_PAGES];
} Chunk;

PGAlignedBlock *
chunk_allocate(int count)
{
	return (PGAlignedBlock *) TYPEALIGN(
		IO_ALIGNMENT, palloc(sizeof(PGAlignedBlock) * count + IO_ALIGNMENT));
}

static void
address_pages(Chunk *chunk, PGAlignedBlock *pages, BlockNumber first,
			  PageAddresser *address)
{
	for (int i = 0; i < chunk->count; i++)
	{
		PageHeader header = (PageHeader) pages[i].data;

		chunk->blocks[i] = first + i;
		chunk->pages[i] = pages[i].data;
		if (address != NULL)
			address(chunk->pages[i], chunk->blocks[i]);
		memset(pages[i].data + header->pd_lower, 0, header->pd_upper - header->pd_lower);
	}
}

/* From the index-th page on. */
static void
log_pages(Chunk *chunk, int index)
{
	if (RelationNeedsWAL(chunk->rel))
		log_newpages(relation_locator(chunk->rel), MAIN_FORKNUM, chunk->count - index,
					 chunk->blocks + index, chunk->pages + index, true);
}

static void
extend_file(Chunk *chunk)
{
	volatile int written = 0;

	PG_TRY();
	{
		for (; written < chunk->count; written++)
		{
			BlockNumber block = chunk->blocks[written];
			bool ends_file =
				written == chunk->count - 1 || (block + 1) % RELSEG_SIZE == 0;

			PageSetChecksumInplace(chunk->pages[written], block);
			smgrextend(RelationGetSmgr(chunk->rel), MAIN_FORKNUM, block,
					   chunk->pages[written], !ends_file);
		}
	}
	PG_CATCH();
	{
		/* The disk is full.  Replay must not bring rows to pages that we never had. */
		for (int i = written; i < chunk->count; i++)
			PageInit(chunk->pages[i], BLCKSZ, 0);
		log_pages(chunk, written);
		MyProc->delayChkptFlags &= ~DELAY_CHKPT_START;
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* Have the disk work while we do, rather than stall us or the next checkpoint. */
static void
start_flushing(Relation rel, BlockNumber first, BlockNumber end)
{
	if (first / FLUSH_PAGES == end / FLUSH_PAGES)
		return;
	XLogSetAsyncXactLSN(XactLastRecEnd);
	smgrwriteback(RelationGetSmgr(rel), MAIN_FORKNUM, first - first % FLUSH_PAGES,
				  FLUSH_PAGES);
}

/* Returns the block number of the first page. */
BlockNumber
chunk_append(Relation rel, PGAlignedBlock *pages, int count, PageAddresser *address)
{
	Chunk chunk = {rel, count};

	LockRelationForExtension(rel, ExclusiveLock);
	address_pages(&chunk, pages, smgrnblocks(RelationGetSmgr(rel), MAIN_FORKNUM),
				  address);

	/* A checkpoint that begins after the WAL record has to find the pages to sync. */
	MyProc->delayChkptFlags |= DELAY_CHKPT_START;
	log_pages(&chunk, 0);
	extend_file(&chunk);
	MyProc->delayChkptFlags &= ~DELAY_CHKPT_START;
	UnlockRelationForExtension(rel, ExclusiveLock);

	start_flushing(rel, chunk.blocks[0], chunk.blocks[0] + count);
	return chunk.blocks[0];
}

/* Pages that exist may be in the buffer pool, so these go through it. */
void
chunk_overwrite(Relation rel, PGAlignedBlock *pages, int count, BlockNumber first,
				PageAddresser *address)
{
	static BufferAccessStrategy ring;
	Chunk chunk = {rel, count};

	if (ring == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);

		ring = GetAccessStrategy(BAS_BULKWRITE);
		MemoryContextSwitchTo(old);
	}

	address_pages(&chunk, pages, first, address);
	for (int i = 0; i < count; i++)
	{
		Buffer buffer = ReadBufferExtended(rel, MAIN_FORKNUM, chunk.blocks[i],
										   RBM_ZERO_AND_LOCK, ring);

		START_CRIT_SECTION();
		memcpy(BufferGetPage(buffer), chunk.pages[i], BLCKSZ);
		MarkBufferDirty(buffer);
		if (RelationNeedsWAL(rel))
			log_newpage_buffer(buffer, true);
		END_CRIT_SECTION();
		UnlockReleaseBuffer(buffer);
	}
}
