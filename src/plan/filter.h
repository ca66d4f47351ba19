/*
 * filter.h
 *		The argument "filter": checking it, and deciding where it runs.
 */
#ifndef BULKLOAD_FILTER_H
#define BULKLOAD_FILTER_H

#include "plan/columns.h"

/* filter.c */
extern char *filter_fold(Relation foreign, const char *text);
extern Node *filter_parse_folded(Relation foreign, const char *folded);
extern const char *filter_place(const Mapping *mapping, Source *source, char **local);

/* ship.c */
extern char *ship_expression(const Mapping *mapping, Node *node);

#endif
