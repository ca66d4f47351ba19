/*
 * btree_writer.c
 *		Writing a new unique B-tree from tuples that come in order.
 *
 * The server builds one only from its own sort.  We write a level at a time, from the
 * leaves up, so each page's right sibling is simply the next block; a temporary file
 * collects the downlinks for the level above.  nbtree/README describes the layout.
 * Tuples must be small, and all keys distinct.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "storage/buffile.h"

#include "compat.h"
#include "target/btree_writer.h"
#include "target/chunk.h"

/* Any tuple of ours fits into this. */
typedef union Pivot
{
	IndexTupleData tuple;
	char data[64];
	int64 force_align;
} Pivot;

struct BtreeWriter
{
	Relation index;
	BTScanInsert key;
	PGAlignedBlock *pages;
	int used;

	/* the level at hand */
	uint32 level;
	Size reserved; /* for the fillfactor and a high key */
	BlockNumber leftmost;
	BufFile *downlinks;

	/* the page at hand */
	Page page;
	BlockNumber block;
	Pivot low_key;
};

static void
flush_pages(BtreeWriter *writer)
{
	chunk_append(writer->index, writer->pages, writer->used, NULL);
	writer->used = 0;
	CHECK_FOR_INTERRUPTS();
}

static Page
next_page(BtreeWriter *writer)
{
	if (writer->used == MAX_CHUNK_PAGES)
		flush_pages(writer);
	return writer->pages[writer->used++].data;
}

static void
open_page(BtreeWriter *writer)
{
	BTPageOpaque opaque;

	writer->page = next_page(writer);
	writer->block++;
	_bt_pageinit(writer->page, BLCKSZ);
	opaque = BTPageGetOpaque(writer->page);
	opaque->btpo_prev = writer->block == writer->leftmost ? P_NONE : writer->block - 1;
	opaque->btpo_level = writer->level;
	opaque->btpo_flags = writer->level == 0 ? BTP_LEAF : 0;

	/* The first line pointer is the high key's. */
	((PageHeader) writer->page)->pd_lower += sizeof(ItemIdData);

	BTreeTupleSetDownLink(&writer->low_key.tuple, writer->block);
	BufFileWrite(writer->downlinks, &writer->low_key, sizeof(Pivot));
}

/* Returns the line pointer for it. */
static inline ItemIdData
place_tuple(Page page, IndexTuple tuple)
{
	PageHeader header = (PageHeader) page;
	Size size = IndexTupleSize(tuple);

	header->pd_upper -= size;
	memcpy(page + header->pd_upper, tuple, size);
	return (ItemIdData){
		.lp_off = header->pd_upper, .lp_flags = LP_NORMAL, .lp_len = size};
}

static Pivot
minus_infinity(void)
{
	Pivot pivot = {.data = {0}};

	pivot.tuple.t_info = sizeof(IndexTupleData);
	BTreeTupleSetNAtts(&pivot.tuple, 0, false);
	return pivot;
}

/* Close the page with a high key that parts it from "next", and open that one's. */
static void
turn_page(BtreeWriter *writer, IndexTuple next)
{
	Page page = writer->page;
	IndexTuple last =
		(IndexTuple) PageGetItem(page, PageGetItemId(page, PageGetMaxOffsetNumber(page)));
	IndexTuple separator = writer->level == 0 ?
							   _bt_truncate(writer->index, last, next, writer->key) :
							   CopyIndexTuple(next);

	*PageGetItemId(page, P_HIKEY) = place_tuple(page, separator);
	BTPageGetOpaque(page)->btpo_next = writer->block + 1;
	memcpy(&writer->low_key, separator, IndexTupleSize(separator));
	pfree(separator);
	open_page(writer);
}

static void
begin_level(BtreeWriter *writer, uint32 level)
{
	int fillfactor =
		level == 0 ? BTGetFillFactor(writer->index) : BTREE_NONLEAF_FILLFACTOR;

	writer->level = level;
	writer->reserved = Max(BLCKSZ * (100 - fillfactor) / 100, 2 * sizeof(Pivot));
	writer->leftmost = writer->block + 1;
	writer->downlinks = BufFileCreateTemp(false);
	writer->low_key = minus_infinity();
	open_page(writer);
}

/* The rightmost page has no high key, and the only one of its level is the root. */
static void
end_level(BtreeWriter *writer)
{
	PageHeader header = (PageHeader) writer->page;

	header->pd_lower -= sizeof(ItemIdData);
	memmove(header->pd_linp, header->pd_linp + 1,
			header->pd_lower - SizeOfPageHeaderData);
	if (writer->block == writer->leftmost)
		BTPageGetOpaque(writer->page)->btpo_flags |= BTP_ROOT;
}

/* The index must have no pages yet. */
BtreeWriter *
btree_writer_begin(Relation index)
{
	BtreeWriter *writer = palloc0(sizeof(BtreeWriter));

	writer->index = index;
	writer->key = _bt_mkscankey(index, NULL);
	writer->key->allequalimage = _bt_allequalimage(index, false);
	writer->pages = chunk_allocate(MAX_CHUNK_PAGES);
	_bt_initmetapage(next_page(writer), P_NONE, 0, writer->key->allequalimage);
	writer->block = BTREE_METAPAGE;
	begin_level(writer, 0);
	return writer;
}

void
btree_writer_add(BtreeWriter *writer, IndexTuple tuple)
{
	PageHeader header = (PageHeader) writer->page;
	Pivot first;

	if (unlikely(header->pd_lower + writer->reserved > header->pd_upper))
	{
		turn_page(writer, tuple);
		header = (PageHeader) writer->page;
	}

	/* The first downlink of a page needs no key. */
	if (unlikely(writer->level > 0) && PageGetMaxOffsetNumber(writer->page) == P_HIKEY)
	{
		first = minus_infinity();
		BTreeTupleSetDownLink(&first.tuple, BTreeTupleGetDownLink(tuple));
		tuple = &first.tuple;
	}
	*(ItemId) (writer->page + header->pd_lower) = place_tuple(writer->page, tuple);
	header->pd_lower += sizeof(ItemIdData);
}

void
btree_writer_finish(BtreeWriter *writer)
{
	for (end_level(writer); writer->block > writer->leftmost; end_level(writer))
	{
		BufFile *below = writer->downlinks;
		Pivot downlink;

		begin_level(writer, writer->level + 1);
		if (BufFileSeek(below, 0, 0, SEEK_SET) != 0)
			elog(ERROR, "could not rewind a temporary file");
		while (BufFileRead(below, &downlink, sizeof(Pivot)) == sizeof(Pivot))
			btree_writer_add(writer, &downlink.tuple);
		BufFileClose(below);
	}
	BufFileClose(writer->downlinks);
	flush_pages(writer);

	_bt_initmetapage(writer->pages[0].data, writer->block, writer->level,
					 writer->key->allequalimage);
	chunk_overwrite(writer->index, writer->pages, 1, BTREE_METAPAGE, NULL);
}
