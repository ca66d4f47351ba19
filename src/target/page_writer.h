/*
 * page_writer.h
 *		Filling a work table's pages with frozen tuples.
 */
#ifndef BULKLOAD_PAGE_WRITER_H
#define BULKLOAD_PAGE_WRITER_H

#include "access/htup.h"
#include "utils/relcache.h"

#include "target/extent.h"

typedef struct PageWriter PageWriter;

extern PageWriter *page_writer_begin(Relation work, int writer_count,
									 const Extent *spare);
extern bool page_writer_try_put(PageWriter *writer, HeapTuple tuple);
extern void page_writer_put(PageWriter *writer, HeapTuple tuple);
extern const Extent *page_writer_finish(PageWriter *writer);

#endif
