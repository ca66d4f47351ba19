/*
 * blueprint.h
 *		What a missing target is created from.
 *
 * The clauses are SQL as the source's pg_get_*def() functions write it, so they
 * use the source's column names.
 */
#ifndef BULKLOAD_BLUEPRINT_H
#define BULKLOAD_BLUEPRINT_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

typedef struct BlueprintColumn
{
	char *name;
	char *remote_name;
	char *type; /* with its COLLATE clause */
	bool not_null;
	char *sequence; /* the options of the one that it owns and draws from, or NULL */
	char *sequence_type;
	char *identity; /* ALWAYS or BY DEFAULT, or NULL */
} BlueprintColumn;

typedef struct BlueprintIndex
{
	char *name;
	bool is_constraint;
	bool is_unique;
	char *clause; /* from PRIMARY KEY, UNIQUE or EXCLUDE on, or else from USING */
} BlueprintIndex;

typedef struct BlueprintTable
{
	char *name;
	struct BlueprintTable *parent;
	char *bound;
	char *partition_key;
	List *indexes;
	char *created_as; /* qualified and quoted, once it exists */
} BlueprintTable;

typedef struct Blueprint
{
	List *columns;
	List *tables;		 /* the root first, and parents before partitions */
	Jsonb *foreign_keys; /* by name: "columns", "table" and "rest" of its clause */
	List *left_out;		 /* phrases for the summary */
} Blueprint;

#endif
