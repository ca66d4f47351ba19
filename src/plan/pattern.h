/*
 * pattern.h
 *		Lists of foreign tables, by name or by psql's patterns.
 */
#ifndef BULKLOAD_PATTERN_H
#define BULKLOAD_PATTERN_H

#include "nodes/pg_list.h"

typedef struct Match
{
	Oid relid;
	char *schema;
	char *name;
	bool by_name; /* rather than only by a wildcard */
} Match;

extern List *pattern_find_sources(const char *text);
extern void pattern_check_names(const char *text);
extern List *pattern_select(const List *matches, const char *text, List **unmatched);

#endif
