/*
 * extent.h
 *		The pages that one batch has filled in one work table.
 */
#ifndef BULKLOAD_EXTENT_H
#define BULKLOAD_EXTENT_H

#include "storage/block.h"

typedef struct PageRun
{
	BlockNumber first;
	BlockNumber count;
} PageRun;

typedef struct Extent
{
	Oid work_table;
	int64 rows;
	int run_count;
	PageRun *runs;
} Extent;

#endif
