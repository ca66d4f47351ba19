/*
 * options.h
 *		The arguments of bulkload_start() that may differ from table to table.
 */
#ifndef BULKLOAD_OPTIONS_H
#define BULKLOAD_OPTIONS_H

#include "catalog/table.h"

#define MAX_SPLIT_COLUMNS 10
#define MAX_SEGMENTS 100000
#define MAX_WORKERS 1024

#define BLANKS " \t\r\n"

/* What is not given is NULL, NIL or -1. */
typedef struct Options
{
	char *target;
	char *target_schema;
	int workers;
	Split split;
	List *split_columns;
	List *boundaries; /* a List of strings for each */
	List *partitions;
	int64 segment_rows;
	char *filter;
	int64 max_rows;
	List *key;
	char *merge_clauses;
	bool incremental;
	int64 max_errors;
	Transport transport;
	const char *compression;
	List *without; /* inheritance children that are not to be read with this table */
} Options;

extern bool option_is_per_table(const char *name);
extern const char *option_per_table_name(const char *typed);
extern int option_choice(const char *name, const char *const *choices, const char *value);
extern int64 option_number(Jsonb *arguments, const char *name, int64 least, int64 most);
extern int64 option_in_range(const char *name, int64 value, int64 least, int64 most);
extern int64 option_rate(const char *value);
extern char *option_word(const char *value);

extern Options *options_parse(Jsonb *json);
extern void options_check_mode(const Options *options, LoadMode mode);
extern int64 options_max_errors(const Job *job, const JobTable *table);

#endif
