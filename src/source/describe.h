/*
 * describe.h
 *		What a PostgreSQL source's catalogs say about its tables.
 */
#ifndef BULKLOAD_DESCRIBE_H
#define BULKLOAD_DESCRIBE_H

#include "utils/jsonb.h"

#include "source/connection.h"

/* A column, with a domain resolved to its base type. */
typedef struct RemoteColumn
{
	char *name;
	Oid type; /* the source's OID, which for a built-in type is ours too */
	char *type_name;
	char *type_sql;
	int32 typmod;
	char type_kind; /* typtype, but 'a' for an array */
	bool has_send;
	bool is_domain;
	bool not_null;
	char compression;
	Jsonb *labels; /* of an enum: the OID of each */
} RemoteColumn;

/* The table itself, or one of its partitions or inheritance children. */
typedef struct RemoteRelation
{
	Oid oid;
	Oid parent;
	char *name; /* qualified and quoted */
	char *schema;
	char *bare_name;
	char kind;
	bool readable; /* as a whole, which ctid, xmin and LOCK require */
	bool is_heap;
	int indexes;
	int64 pages;
	int64 bytes;				/* with TOAST */
	char *partition_constraint; /* only if it is not readable */
} RemoteRelation;

typedef struct RemoteTable
{
	List *relations; /* the root first, and parents before children */
	bool row_security;
	bool is_current; /* no DDL has come between the snapshot and our locks */
	Jsonb *columns;
	char *print; /* changes with any DDL that changes what the rows read as */
} RemoteTable;

#define remote_root(table) ((RemoteRelation *) linitial((table)->relations))
#define remote_has_storage(relation)                                                     \
	((relation)->kind == RELKIND_RELATION || (relation)->kind == RELKIND_MATVIEW)

extern List *describe_tables(Source *source, const List *names);
extern RemoteColumn *describe_column(Jsonb *columns, const char *name);
extern List *describe_sequences(Source *source, const List *names);
extern char *describe_hidden_sequences(Source *source, const List *names);
extern List *describe_key(Source *source, const RemoteRelation *relation,
						  const List *columns);
extern bool describe_is_indexed(Source *source, const Range *range,
								const char *expression);
extern double describe_lookup_bytes(Source *source, const Range *range);
extern bool describe_has_primary_key(Source *source, const RemoteRelation *relation);
extern bool describe_is_unique(Source *source, const RemoteRelation *relation,
							   const List *columns);
extern char *describe_ordering_schema(Source *source, const RemoteColumn *column);

#endif
