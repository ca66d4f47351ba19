/*
 * inspect.h
 *		What a load needs to know about its target.
 */
#ifndef BULKLOAD_INSPECT_H
#define BULKLOAD_INSPECT_H

#include "nodes/pg_list.h"

typedef struct TargetFacts
{
	List *leaves;		/* the table, or its partitions that hold rows */
	char *layout_print; /* changes with what forms and checks rows */
	char *index_print;
	char *file_print;
	const char *needs_sql;			 /* why its files cannot be swapped, or NULL */
	const char *needs_one_statement; /* why batches would not add up to one, or NULL */
	const char *remote;				 /* why its rows are not in its own files, or NULL */
	bool fires_as_replica;			 /* it has an ALWAYS or REPLICA trigger */
	int locks;						 /* that publishing it takes */
} TargetFacts;

extern TargetFacts *target_inspect(Oid target);
extern List *target_tree(Oid target);
extern List *target_leaves(Oid target);
extern List *target_foreign_leaves(Oid target);
extern bool target_is_routed_by(Oid target, const List *names);
extern bool target_is_in_citus(Oid relid);
extern bool target_is_remote(Oid relid);
extern bool target_is_columnar(Oid target);
extern List *target_indexes(Oid leaf);
extern bool target_index_excludes(Oid index);
extern bool target_index_constrains(Oid index);
extern bool target_has_rows(Oid target);
extern void target_check_owner(Oid relid);
extern const char *target_schema_needs_sql(Oid schema);
extern Oid target_owner(Oid target);
extern List *target_materialized_views(const List *targets);

#endif
