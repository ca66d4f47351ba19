/*
 * segment.h
 *		Segments, and the read tasks that are their batches.
 */
#ifndef BULKLOAD_SEGMENT_H
#define BULKLOAD_SEGMENT_H

#include "catalog/task.h"

/* What one worker reads and commits at a time. */
typedef struct Batch
{
	Range range;
	Oid relation; /* on the source, for a page range */
	int64 bytes;
} Batch;

typedef struct Segment
{
	int64 id;
	char *predicate;
	List *batches;
} Segment;

/* A relation may grow by this much before its last batch is cut again. */
#define BATCH_GROWTH_PAGES 1024

extern void segment_insert(const JobTable *table, const Segment *segment);
extern List *segment_list(const JobTable *table);

extern void batches_release(const JobTable *table);
extern void batches_reopen(const JobTable *table);
extern void batches_extend(const JobTable *table, Oid relation, int64 pages);
extern void batches_check_row_count(const JobTable *table);
extern void batch_forget_rows(Task *task);
extern int64 batches_sum_quotas(const JobTable *table);
extern void batch_set_quota(Task *task, int64 quota);

#endif
