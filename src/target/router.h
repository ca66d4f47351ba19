/*
 * router.h
 *		Finding a row's partition, outside any INSERT.
 */
#ifndef BULKLOAD_ROUTER_H
#define BULKLOAD_ROUTER_H

#include "nodes/execnodes.h"

typedef struct Router Router;

extern Router *router_begin(Relation root, const List *foreign_leaves, EState *estate);
extern ResultRelInfo *router_find(Router *router, TupleTableSlot *row);
extern void router_end(Router *router);

#endif
