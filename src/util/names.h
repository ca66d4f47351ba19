/*
 * names.h
 *		Strings: matching the names that users write, and wording lists and counts.
 */
#ifndef BULKLOAD_NAMES_H
#define BULKLOAD_NAMES_H

#include "nodes/pg_list.h"

extern char *names_fold(const char *name);
extern int names_match(const List *candidates, const char *name);
extern int names_match_typed(const List *candidates, const char *typed);
extern char *names_join(const List *strings, const char *separator);
extern char *names_sample(const List *strings);
extern char *names_replace(const char *string, const char *from, const char *to);
extern char *format_count(int64 count);
extern char *fingerprint(const char *facts);

#endif
