/*
 * foreign.h
 *		What a foreign table's definition says about its source.
 */
#ifndef BULKLOAD_FOREIGN_H
#define BULKLOAD_FOREIGN_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

typedef enum Wrapper
{
	WRAPPER_POSTGRES,
	WRAPPER_MYSQL,
	WRAPPER_OTHER
} Wrapper;

extern Wrapper foreign_wrapper(Oid server);
extern char *foreign_option(const List *options, const char *name);
extern char *foreign_remote_schema(Oid relid);
extern char *foreign_remote_table(Oid relid);
extern char *foreign_remote_name(Oid relid);
extern char *foreign_remote_column(Relation foreign, int attnum);

extern void foreign_check_readable(Oid relid);
extern void foreign_check_server_usage(Oid server, const char *argument);

extern char *remote_quote(const char *name);

#endif
