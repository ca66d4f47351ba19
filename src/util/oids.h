/*
 * oids.h
 *		Sets of OIDs that may run into the thousands, as sorted Lists.
 */
#ifndef BULKLOAD_OIDS_H
#define BULKLOAD_OIDS_H

#include "nodes/pg_list.h"
#include "utils/builtins.h"

/* The list must have been through list_sort() with list_oid_cmp(). */
static inline bool
sorted_oids_hold(const List *sorted, Oid oid)
{
	ListCell wanted = {.oid_value = oid};

	return sorted != NIL && bsearch(&wanted, sorted->elements, list_length(sorted),
									sizeof(ListCell), oid_cmp) != NULL;
}

#endif
