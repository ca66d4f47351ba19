/*
 * split.h
 *		Cutting a source table into segments, and those into batches.
 */
#ifndef BULKLOAD_SPLIT_H
#define BULKLOAD_SPLIT_H

#include "catalog/segment.h"
#include "plan/columns.h"

typedef struct Splitter
{
	const Mapping *mapping;
	const Options *options;
	int workers;

	/* for a PostgreSQL source */
	Source *source;
	const RemoteTable *remote;
	List *leaves; /* the RemoteRelations with rows that are to be read */

	const char *filter; /* as far as it runs on the source */
	int64 bytes;
	int64 batch_bytes;

	/* the outcome */
	Split split;
	const char *reason;
	const char *scope; /* a condition that every batch needs */
} Splitter;

/* split.c */
extern List *split_postgres(Splitter *splitter);
extern void split_set_size(Splitter *splitter, int64 bytes);
extern int64 split_segment_count(const Splitter *splitter, int64 bytes, double rows);
extern Segment *split_segment(const char *predicate, List *batches);
extern Batch *split_batch(Range range, int64 bytes);
extern bool split_can_use_pages(const Splitter *splitter);
extern List *split_by_pages_where(const Splitter *splitter, const char *condition,
								  double share);
extern double split_count_rows(const Splitter *splitter, const Range *range, int64 pages);
extern char *split_sample_clause(int64 pages, int64 wanted_pages);

/* leaves.c */
extern List *leaves_to_read(const RemoteTable *remote, const Options *options);
extern RemoteRelation *leaf_top_partition(const RemoteTable *remote,
										  RemoteRelation *leaf);
extern bool leaf_is_read_alone(const RemoteTable *remote, const RemoteRelation *leaf);
extern Range leaf_range(const RemoteTable *remote, const RemoteRelation *leaf);
extern const char *leaves_guard(const RemoteTable *remote);
extern Range leaves_range(const RemoteTable *remote, const List *leaves);

typedef struct KeyColumn
{
	char *sql;
	char *type_sql;
	char *operator_schema; /* NULL for pg_catalog */
	char *null_sql;		   /* what to test for NULL, if the column can be that */
	Oid local_type;
} KeyColumn;

typedef struct Key
{
	List *columns;
	bool compares_rows; /* (a, b) < (1, 2) can be used */
	bool is_indexed;	/* so that a range costs less than the whole table */
} Key;

/* A point at which to cut. */
typedef struct Bound
{
	List *values;  /* a string per column */
	bool is_given; /* by the user, so a segment ends here */
	double share;  /* of the rows that are below it */
} Bound;

/* key_range.c */
extern List *key_attnums(const Splitter *splitter);
extern void key_check_ordered(const KeyColumn *column, const char *name);
extern List *key_given_bounds(const Splitter *splitter, const Key *key);
extern char *key_literal(const KeyColumn *column, const char *value);
extern const char *key_range_condition(const Key *key, const Bound *lower,
									   const Bound *upper);
extern const char *key_null_condition(const Key *key, bool is_null);
extern void key_report_disorder(const Bound *bound);
extern List *key_segments(const Splitter *splitter, const Key *key, const Range *whole,
						  const List *bounds, double null_share, int64 segment_count);

/* key_split.c */
extern List *split_best_key(const Splitter *splitter, const RemoteRelation *relation);
extern List *split_by_key(Splitter *splitter, const List *names);
extern List *split_leaf_by_key(const Splitter *splitter, RemoteRelation *leaf);

/* fdw_split.c */
extern List *split_fdw(Splitter *splitter);

#endif
