/*
 * remote.c
 *		Running SQL on tables whose rows are on other servers.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "utils/guc.h"

#include "compat.h"
#include "shard/shard.h"
#include "util/names.h"
#include "util/progress.h"

bool
shard_is_target(Oid target)
{
	return target_is_in_citus(target) || target_foreign_leaves(target) != NIL;
}

/* Copies of the columns that take values. */
List *
shard_attributes(Oid relid)
{
	Relation rel = table_open(relid, AccessShareLock);
	TupleDesc desc = CreateTupleDescCopyConstr(rel->rd_att);
	List *columns = NIL;

	for (int i = 0; i < desc->natts; i++)
		if (!TupleDescAttr(desc, i)->attisdropped &&
			!TupleDescAttr(desc, i)->attgenerated)
			columns = lappend(columns, TupleDescAttr(desc, i));
	table_close(rel, AccessShareLock);
	return columns;
}

/* Their names, as a list for SQL. */
char *
shard_columns(Oid relid)
{
	List *names = NIL;

	foreach_ptr (FormData_pg_attribute, column, shard_attributes(relid))
		names = lappend(names, pstrdup(quote_identifier(NameStr(column->attname))));
	return names_join(names, ", ");
}

/* The numbers of its primary key's columns, in rising order; NIL if it has none. */
List *
shard_primary_key(Oid relid)
{
	Relation rel = table_open(relid, AccessShareLock);
	Bitmapset *key = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_PRIMARY_KEY);
	List *attnums = NIL;

	for (int member = -1; (member = bms_next_member(key, member)) >= 0;)
		attnums = lappend_int(attnums, member + FirstLowInvalidHeapAttributeNumber);
	table_close(rel, AccessShareLock);
	return attnums;
}

char *
shard_insert_text(Oid relid, const char *rows)
{
	return psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE %s",
					relation_name(relid), shard_columns(relid), rows);
}

char *
shard_insert_nothing(Oid relid)
{
	return shard_insert_text(relid,
							 psprintf("SELECT %s FROM pg_catalog.unnest(NULL::%s[])",
									  shard_columns(relid), relation_name(relid)));
}

/* Citus has to plan with the values.  Only statements without any read from MariaDB. */
static QueryDesc *
start(const char *sql, const SqlArg *args, int nargs)
{
	PlannedStmt *plan;

	if (nargs > 0)
		return sql_start(sql, args, nargs);
	plan = sql_plan(sql_analyze(sql, NULL, 0), sql);
	mysql_target_amend_scans(plan, plan->planTree);
	return sql_begin(plan, sql, NULL, 0, 0);
}

/* Values may travel as text, and how another server is getting on cannot be seen. */
static int64
execute(const char *sql, const SqlArg *args, int nargs, List **rows)
{
	int level = NewGUCNestLevel();
	volatile int64 count = 0;

	scope_set("extra_float_digits", "3");
	scope_set("DateStyle", "ISO");
	scope_set("IntervalStyle", "postgres");

	/* A wrapper's order may not be ours, and its count of rows is a guess. */
	scope_set("enable_hashjoin", "on");
	scope_set("enable_mergejoin", "off");
	scope_set("enable_nestloop", "off");
	scope_set("jit", "off");
	progress_delegate(true);
	PG_TRY();
	{
		QueryDesc *query = start(sql, args, nargs);

		if (rows != NULL)
			*rows = sql_rows(query, 0);
		else
		{
			ExecutorRun(query, ForwardScanDirection, 0);
			count = (int64) query->estate->es_processed;
			sql_end(query);
		}
	}
	PG_FINALLY();
	{
		progress_delegate(false);
	}
	PG_END_TRY();
	AtEOXact_GUC(false, level);
	return count;
}

/* Returns how many rows the statement changed. */
int64
shard_run(const char *sql, const SqlArg *args, int nargs)
{
	return execute(sql, args, nargs, NULL);
}

List *
shard_select(const char *sql, const SqlArg *args, int nargs)
{
	List *rows;

	execute(sql, args, nargs, &rows);
	return rows;
}

/* Row security raises an error here, in place of hiding rows. */
bool
shard_has_rows(Oid leaf)
{
	int level = NewGUCNestLevel();
	List *rows;

	scope_set("row_security", "off");
	rows = shard_select(psprintf("SELECT 1 FROM ONLY %s LIMIT 1", relation_name(leaf)),
						NULL, 0);
	AtEOXact_GUC(false, level);
	return rows != NIL;
}
