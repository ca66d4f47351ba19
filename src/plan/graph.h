/*
 * graph.h
 *		The order that foreign keys put a job's tables in.
 */
#ifndef BULKLOAD_GRAPH_H
#define BULKLOAD_GRAPH_H

#include "catalog/table.h"

/* Tables that refer to each other in a circle, or a single one. */
typedef struct TableGroup
{
	List *tables;
	bool is_circular;
	bool must_wait; /* for another group */
	int family;		/* the same for all that foreign keys connect */
	int locks;
} TableGroup;

extern List *graph_groups(const List *tables, bool children_first);
extern List *graph_publishing_order(const List *tables, const List *remotes,
									LoadMode mode);

#endif
