/*
 * store.h
 *		Access to the tables in the schema "bulkload".
 */
#ifndef BULKLOAD_STORE_H
#define BULKLOAD_STORE_H

#include "util/sql.h"

#define CATALOG_SCHEMA "bulkload"

/* "sql" must be a string constant. */
#define catalog_query(sql, ...) catalog_run(sql, SQL_ARGS(__VA_ARGS__))
#define catalog_row(sql, ...) catalog_first(catalog_query(sql, __VA_ARGS__))

extern List *catalog_run(const char *sql, const SqlArg *args, int nargs);
extern Row *catalog_first(const List *rows);
extern int catalog_enum(const char *const *names, const char *name);

typedef enum CatalogStatus
{
	CATALOG_READY,
	CATALOG_MISSING,
	CATALOG_BEING_DROPPED
} CatalogStatus;

extern CatalogStatus catalog_lock(bool wait);

#endif
