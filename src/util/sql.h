/*
 * sql.h
 *		Running SQL on this server.
 */
#ifndef BULKLOAD_SQL_H
#define BULKLOAD_SQL_H

#include "catalog/pg_type.h"
#include "executor/execdesc.h"
#include "utils/builtins.h"

#include "util/row.h"
#include "util/scope.h"

typedef struct SqlArg
{
	Oid type;
	Datum value;
	bool isnull;
} SqlArg;

#define arg_int(v) ((SqlArg){INT8OID, Int64GetDatum(v), false})
#define arg_bool(v) ((SqlArg){BOOLOID, BoolGetDatum(v), false})
#define arg_bytea(v) ((SqlArg){BYTEAOID, PointerGetDatum(v), false})

/* These pass NULL for a negative count, InvalidOid or a null pointer. */
static inline SqlArg
arg_count(int64 value)
{
	return (SqlArg){INT8OID, Int64GetDatum(value), value < 0};
}

static inline SqlArg
arg_oid(Oid value)
{
	return (SqlArg){OIDOID, ObjectIdGetDatum(value), !OidIsValid(value)};
}

static inline SqlArg
arg_text(const char *value)
{
	return (SqlArg){TEXTOID, value ? CStringGetTextDatum(value) : 0, value == NULL};
}

static inline SqlArg
arg_json(const Jsonb *value)
{
	return (SqlArg){JSONBOID, PointerGetDatum(value), value == NULL};
}

extern SqlArg arg_ints(const List *values);

/* Expands to an array of the arguments and its length. */
#define SQL_ARGS(...)                                                                    \
	(SqlArg[]){__VA_ARGS__}, (int) (sizeof((SqlArg[]){__VA_ARGS__}) / sizeof(SqlArg))

extern void sql_command(const char *sql);
extern List *sql_select(const char *sql);
extern List *sql_run_kept(const char *sql, const SqlArg *args, int nargs);
extern Node *sql_parse_one(const char *sql, NodeTag expected, const char *what);
extern Query *sql_analyze(const char *sql, const SqlArg *args, int nargs);
extern PlannedStmt *sql_plan(Query *query, const char *sql);
extern QueryDesc *sql_begin(PlannedStmt *plan, const char *sql, const SqlArg *args,
							int nargs, int eflags);
extern QueryDesc *sql_start(const char *sql, const SqlArg *args, int nargs);
extern TupleTableSlot *sql_next(QueryDesc *query);
extern List *sql_rows(QueryDesc *query, int64 limit);
extern void sql_end(QueryDesc *query);
extern QueryDesc *sql_begin_privileged(const char *sql, Oid role, Scope *scope);

extern char *relation_name(Oid relid);
extern char *relation_label(Oid relid);

#endif
