/*
 * chunk.h
 *		Pages built in private memory, and how they get into a relation.
 */
#ifndef BULKLOAD_CHUNK_H
#define BULKLOAD_CHUNK_H

#include "storage/bufpage.h"
#include "utils/relcache.h"

#define MAX_CHUNK_PAGES 32 /* as many as one WAL record takes */

/* Finishes a page once its block number is known. */
typedef void PageAddresser(Page page, BlockNumber block);

extern PGAlignedBlock *chunk_allocate(int count);
extern BlockNumber chunk_append(Relation rel, PGAlignedBlock *pages, int count,
								PageAddresser *address);
extern void chunk_overwrite(Relation rel, PGAlignedBlock *pages, int count,
							BlockNumber first, PageAddresser *address);

#endif
