/*
 * split.c
 *		Choosing how to cut a PostgreSQL table, and cutting it by pages or partitions.
 */
#include "postgres.h"

#include <math.h>

#include "utils/builtins.h"

#include "compat.h"
#include "plan/split.h"
#include "settings.h"

/* Enough batches that workers finish together, but each worth a commit. */
#define BATCHES_PER_WORKER 8
#define LEAST_BATCH_BYTES INT64CONST(4 * 1024 * 1024)
#define MAX_BATCHES 200000
#define BATCHES_PER_SEGMENT 4
#define COUNT_SAMPLE_PAGES 1000

static int64
divide_up(int64 dividend, int64 divisor)
{
	return (dividend + divisor - 1) / divisor;
}

void
split_set_size(Splitter *splitter, int64 bytes)
{
	int64 most = (int64) settings.checkpoint_size * 1024;
	int64 even =
		Max(bytes / ((int64) splitter->workers * BATCHES_PER_WORKER), LEAST_BATCH_BYTES);

	splitter->bytes = bytes;
	splitter->batch_bytes = Max(Min(even, most), bytes / MAX_BATCHES);
}

/* "rows" matters only with segment_rows. */
int64
split_segment_count(const Splitter *splitter, int64 bytes, double rows)
{
	int64 wanted = splitter->options->segment_rows;
	int64 usual = BATCHES_PER_SEGMENT * Max(splitter->batch_bytes, LEAST_BATCH_BYTES);
	int64 count =
		wanted > 0 ? (int64) ceil(rows / (double) wanted) : divide_up(bytes, usual);

	if (count > MAX_SEGMENTS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("%s would have " INT64_FORMAT " segments",
					   splitter->mapping->table->source_name, count),
				errhint("Raise \"segment_rows\"; a table may have at most %d.",
						MAX_SEGMENTS));
	return Max(count, 1);
}

Segment *
split_segment(const char *predicate, List *batches)
{
	Segment *segment = palloc0(sizeof(Segment));

	segment->predicate = pstrdup(predicate ? predicate : "true");
	segment->batches = batches;
	return segment;
}

Batch *
split_batch(Range range, int64 bytes)
{
	Batch *batch = palloc(sizeof(Batch));

	*batch = (Batch){range, InvalidOid, bytes};
	return batch;
}

/* Empty if the whole relation is to be read. */
char *
split_sample_clause(int64 pages, int64 wanted_pages)
{
	if (pages <= wanted_pages)
		return "";
	return psprintf(" TABLESAMPLE SYSTEM (%g)",
					100.0 * (double) wanted_pages / (double) pages);
}

/* From a sample: statistics may be stale.  With 0 pages, as of a view, count them all. */
double
split_count_rows(const Splitter *splitter, const Range *range, int64 pages)
{
	Range sample = *range;
	char **row;

	sample.relation =
		psprintf("%s%s", range->relation, split_sample_clause(pages, COUNT_SAMPLE_PAGES));
	row = source_row(splitter->source,
					 source_isolate(NULL, range_select(&sample, "count(*)", -1)));
	return strtod(row[0], NULL) * Max((double) pages / COUNT_SAMPLE_PAGES, 1);
}

/* Why page ranges cannot serve a relation, or NULL. */
static const char *
pages_obstacle(const Splitter *splitter, const RemoteRelation *leaf)
{
	if (!remote_has_storage(leaf) || !leaf->is_heap)
		return "it has no pages of its own";
	if (splitter->source->version < 140000)
		return "page ranges need PostgreSQL 14 on the source";
	if (!remote_root(splitter->remote)->readable)
		return "page ranges need SELECT on the whole table";
	return NULL;
}

/* The first obstacle, if there is one for every leaf or, with "any", for any. */
static const char *
pages_obstacle_for(const Splitter *splitter, bool any)
{
	const char *first = NULL;

	foreach_ptr (RemoteRelation, leaf, splitter->leaves)
	{
		const char *obstacle = pages_obstacle(splitter, leaf);

		if (obstacle == NULL && !any)
			return NULL;
		first = first ? first : obstacle;
	}
	return first;
}

/* The index-th of "count" equal parts of a page range.  The last stays open if it was. */
static Range
part_of(Range range, int64 index, int64 count)
{
	int64 pages = range.end_page - range.first_page;

	range.open_ended &= index == count - 1;
	range.end_page = range.first_page + pages * (index + 1) / count;
	range.first_page += pages * index / count;
	return range;
}

/* The pages of one leaf, or of several that are read together. */
typedef struct Heap
{
	Range pages;
	Oid relation;
	int64 bytes;
} Heap;

static Heap
heap_of(const Splitter *splitter, const List *leaves)
{
	Heap heap = {leaves_range(splitter->remote, leaves)};

	heap.pages.first_page = heap.pages.end_page = 0;
	heap.pages.open_ended = true;
	foreach_ptr (RemoteRelation, leaf, leaves)
	{
		heap.pages.end_page = Max(heap.pages.end_page, leaf->pages);
		heap.relation = list_length(leaves) == 1 ? leaf->oid : InvalidOid;
		heap.bytes += leaf->bytes;
	}
	return heap;
}

/*
 * A List of leaves for each heap.  Where a page range would be read from every leaf
 * anyway, it is read once for them all.
 */
static List *
group_leaves(const Splitter *splitter)
{
	List *groups = NIL;
	List *together = NIL;

	foreach_ptr (RemoteRelation, leaf, splitter->leaves)
		if (leaf_is_read_alone(splitter->remote, leaf) ||
			pages_obstacle(splitter, leaf) != NULL)
			groups = lappend(groups, list_make1(leaf));
		else
			together = lappend(together, leaf);
	return together ? lappend(groups, together) : groups;
}

static List *
page_batches(const Splitter *splitter, Heap heap)
{
	int64 count = Min(divide_up(heap.bytes, splitter->batch_bytes),
					  heap.pages.end_page - heap.pages.first_page);
	List *batches = NIL;

	count = Max(count, 1);
	for (int64 i = 0; i < count; i++)
	{
		Batch *batch = split_batch(part_of(heap.pages, i, count), heap.bytes / count);

		batch->relation = heap.relation;
		batches = lappend(batches, batch);
	}
	return batches;
}

bool
split_can_use_pages(const Splitter *splitter)
{
	return splitter->source != NULL && pages_obstacle_for(splitter, true) == NULL;
}

/* For a share of the rows that a key cannot cut further.  It reads all the pages. */
List *
split_by_pages_where(const Splitter *splitter, const char *condition, double share)
{
	List *batches = NIL;

	foreach_ptr (List, leaves, group_leaves(splitter))
	{
		Heap heap = heap_of(splitter, leaves);

		heap.pages = range_restrict(heap.pages, condition);
		heap.bytes = (int64) (share * (double) heap.bytes);
		batches = list_concat(batches, page_batches(splitter, heap));
	}
	return batches;
}

static List *
leaf_batches(const Splitter *splitter, RemoteRelation *leaf)
{
	List *batches = NIL;

	if (pages_obstacle(splitter, leaf) == NULL)
		return page_batches(splitter, heap_of(splitter, list_make1(leaf)));
	if (leaf->bytes > splitter->batch_bytes)
		batches = split_leaf_by_key(splitter, leaf);
	return batches ?
			   batches :
			   list_make1(split_batch(leaf_range(splitter->remote, leaf), leaf->bytes));
}

/* For showing: the condition that picks a partition out of the root. */
static char *
partition_predicate(const Splitter *splitter, const RemoteRelation *relation)
{
	char *name = quote_literal_cstr(relation->name);

	if (relation->kind == RELKIND_PARTITIONED_TABLE)
		return psprintf("tableoid IN (SELECT relid FROM pg_partition_tree(%s))", name);
	if (list_length(splitter->remote->relations) == 1)
		return NULL;
	return psprintf("tableoid = %s::regclass", name);
}

static List *
page_segments(const Splitter *splitter, const List *leaves)
{
	RemoteRelation *first = linitial(leaves);
	const char *partition = partition_predicate(splitter, first);
	Range range = leaves_range(splitter->remote, leaves);
	Heap heap = heap_of(splitter, leaves);
	List *segments = NIL;
	double rows = 0;
	int64 count;

	if (pages_obstacle(splitter, first) != NULL)
		return list_make1(split_segment(partition, leaf_batches(splitter, first)));
	if (splitter->options->segment_rows > 0)
		rows = split_count_rows(splitter, &range, heap.pages.end_page);
	count = split_segment_count(splitter, heap.bytes, rows);
	count = Max(Min(count, heap.pages.end_page), 1);

	for (int64 i = 0; i < count; i++)
	{
		Heap part = {part_of(heap.pages, i, count), heap.relation, heap.bytes / count};
		Range shown = part.pages;

		if (list_length(leaves) == 1)
			shown.condition = partition;
		segments = lappend(segments, split_segment(range_predicate(&shown),
												   page_batches(splitter, part)));
	}
	return segments;
}

static List *
split_by_pages(Splitter *splitter)
{
	List *segments = NIL;

	splitter->split = SPLIT_PAGES;
	foreach_ptr (List, leaves, group_leaves(splitter))
		segments = list_concat(segments, page_segments(splitter, leaves));
	return segments;
}

static List *
split_by_partitions(Splitter *splitter, Split split)
{
	List *partitions = NIL;
	List *segments = NIL;

	if (remote_root(splitter->remote)->kind != RELKIND_PARTITIONED_TABLE &&
		list_length(splitter->remote->relations) == 1)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("%s is not partitioned", splitter->mapping->table->source_name),
				errhint("Choose another \"split\", or leave it out."));

	splitter->split = split;
	foreach_ptr (RemoteRelation, leaf, splitter->leaves)
	{
		RemoteRelation *partition =
			split == SPLIT_PARTITIONS ? leaf_top_partition(splitter->remote, leaf) : leaf;
		int position = partition == leaf ? list_length(partitions) : 0;
		Segment *segment;

		while (position < list_length(partitions) &&
			   list_nth(partitions, position) != partition)
			position++;
		if (position == list_length(partitions))
		{
			partitions = lappend(partitions, partition);
			segments = lappend(
				segments, split_segment(partition_predicate(splitter, partition), NIL));
		}
		segment = list_nth(segments, position);
		segment->batches = list_concat(segment->batches, leaf_batches(splitter, leaf));
	}
	return segments;
}

/* One query; but "native" takes a relation at a time. */
static List *
split_not(Splitter *splitter)
{
	List *batches = NIL;

	splitter->split = SPLIT_NONE;
	if (splitter->mapping->table->transport != TRANSPORT_NATIVE)
		batches = list_make1(split_batch(leaves_range(splitter->remote, splitter->leaves),
										 splitter->bytes));
	else
		foreach_ptr (RemoteRelation, leaf, splitter->leaves)
			batches = lappend(
				batches, split_batch(leaf_range(splitter->remote, leaf), leaf->bytes));
	return list_make1(split_segment(NULL, batches));
}

static bool
leaves_are_read_alone(const Splitter *splitter)
{
	foreach_ptr (RemoteRelation, leaf, splitter->leaves)
		if (!leaf_is_read_alone(splitter->remote, leaf))
			return false;
	return remote_root(splitter->remote)->readable;
}

/* Page ranges would pass over an index, and read the whole table for a few rows. */
static bool
filter_needs_one_batch(const Splitter *splitter)
{
	Range range;
	double bytes;

	if (splitter->filter == NULL || splitter->bytes <= splitter->batch_bytes ||
		splitter->options->segment_rows > 0 || !remote_root(splitter->remote)->readable)
		return false;
	range = range_restrict(leaves_range(splitter->remote, splitter->leaves),
						   splitter->filter);
	bytes = describe_lookup_bytes(splitter->source, &range);
	return bytes >= 0 && bytes <= (double) splitter->batch_bytes;
}

static List *
split_automatically(Splitter *splitter)
{
	const RemoteRelation *root = remote_root(splitter->remote);
	const char *obstacle = pages_obstacle_for(splitter, false);
	bool is_small =
		splitter->bytes <= splitter->batch_bytes && splitter->options->segment_rows < 0;
	List *key;

	if (filter_needs_one_batch(splitter))
	{
		splitter->reason = "an index finds the few rows that the filter keeps";
		return split_not(splitter);
	}
	splitter->reason = "page ranges need no index and read the source in order";
	if (obstacle == NULL)
		return split_by_pages(splitter);

	key = is_small ? NIL : split_best_key(splitter, root);
	splitter->reason = obstacle;
	if (key != NIL)
		return split_by_key(splitter, key);
	if (list_length(splitter->leaves) > 1 && leaves_are_read_alone(splitter))
		return split_by_partitions(splitter, SPLIT_SUBPARTITIONS);
	if (is_small && splitter->bytes > 0)
		splitter->reason = "it is small";
	else if (!is_small || !remote_has_storage(root))
		splitter->reason =
			psprintf("%s, and it has no index; with \"split_columns\", workers could "
					 "share it",
					 obstacle);
	return split_not(splitter);
}

List *
split_postgres(Splitter *splitter)
{
	const char *obstacle;
	int64 bytes = 0;

	foreach_ptr (RemoteRelation, leaf, splitter->leaves)
		bytes += leaf->bytes;
	split_set_size(splitter, bytes);

	switch (splitter->options->split)
	{
		case SPLIT_AUTO:
			return split_automatically(splitter);
		case SPLIT_PAGES:
			if ((obstacle = pages_obstacle_for(splitter, false)) != NULL)
				ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot split %s by pages: %s",
							   splitter->mapping->table->source_name, obstacle),
						errhint("Use split => 'key', or leave \"split\" out."));
			return split_by_pages(splitter);
		case SPLIT_KEY:
			return split_by_key(splitter, NIL);
		case SPLIT_PARTITIONS:
		case SPLIT_SUBPARTITIONS:
			return split_by_partitions(splitter, splitter->options->split);
		case SPLIT_NONE:
			return split_not(splitter);
	}
	pg_unreachable();
}
