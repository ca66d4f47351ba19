/*
 * mysql_query.c
 *		Putting into mysql_fdw's query what it would not push down.
 *
 * The wrapper keeps the query that it has planned, and then the numbers of that
 * query's columns, at the head of fdw_private.  That is no interface, so what we find
 * there is checked, and a wrapper that does otherwise is refused.
 */
#include "postgres.h"

#include "access/table.h"
#include "parser/parsetree.h"

#include "compat.h"
#include "source/foreign.h"
#include "source/mysql.h"
#include "util/names.h"

/* Stands in for a test that not every release of the wrapper would push down. */
#define ZERO_BYTE_MARK "<> 'bulkload: no zero byte'"
#define ZERO_BYTE_TEST "REGEXP '\\\\x00'"

char *
mysql_has_zero_byte(const char *column)
{
	return psprintf("%s " ZERO_BYTE_MARK, column);
}

static void
refuse_wrapper(void)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("this mysql_fdw is not known to read values exactly"),
			errhint("Install EnterpriseDB's mysql_fdw, release 2.8 or 2.9."));
}

/* The scan that a query on one table ends in, if that is mysql_fdw's. */
static ForeignScan *
find_scan(Plan *plan)
{
	ForeignScan *scan = (ForeignScan *) plan;

	if (plan == NULL)
		return NULL;
	if (IsA(plan, SubqueryScan))
		return find_scan(((SubqueryScan *) plan)->subplan);
	if (!IsA(plan, ForeignScan))
		return find_scan(plan->lefttree);
	return foreign_wrapper(scan->fs_server) == WRAPPER_MYSQL ? scan : NULL;
}

/* How the wrapper's query for these columns begins, or how we would have it begin. */
static char *
select_clause(Relation foreign, const List *attnums, bool widened)
{
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, attnums)
	{
		int attnum = lfirst_int(cell);
		Oid type = getBaseType(TupleDescAttr(foreign->rd_att, attnum - 1)->atttypid);
		char *name = psprintf(
			"`%s`", names_replace(foreign_remote_column(foreign, attnum), "`", "``"));

		/* This makes a DOUBLE of a number, and unlike a cast leaves a string alone. */
		if (widened && (type == FLOAT4OID || type == FLOAT8OID))
			name = psprintf("IF(TRUE, %s, 0e0)", name);
		columns = lappend(columns, name);
	}
	return psprintf("SELECT %s FROM ", names_join(columns, ", "));
}

/* The client library rounds a FLOAT to six digits, but not a DOUBLE. */
static char *
widen_floats(char *query, Oid relid, const List *attnums)
{
	Relation foreign = table_open(relid, NoLock);
	char *plain = select_clause(foreign, attnums, false);
	char *widened = select_clause(foreign, attnums, true);

	table_close(foreign, NoLock);
	if (strcmp(plain, widened) == 0)
		return query;
	if (strncmp(query, plain, strlen(plain)) != 0)
		refuse_wrapper();
	return psprintf("%s%s", widened, query + strlen(plain));
}

/* Does nothing to a query on another wrapper's table. */
void
mysql_amend_query(PlannedStmt *statement)
{
	ForeignScan *scan = find_scan(statement->planTree);
	String *query;
	List *attnums;

	if (scan == NULL)
		return;
	if (list_length(scan->fdw_private) < 2)
		refuse_wrapper();
	query = linitial(scan->fdw_private);
	attnums = lsecond(scan->fdw_private);
	if (query == NULL || !IsA(query, String) ||
		(attnums != NIL && !IsA(attnums, IntList)))
		refuse_wrapper();

	query->sval = names_replace(query->sval, ZERO_BYTE_MARK, ZERO_BYTE_TEST);

	/* An aggregate that is pushed down scans no single relation. */
	if (scan->scan.scanrelid > 0)
		query->sval = widen_floats(
			query->sval, rt_fetch(scan->scan.scanrelid, statement->rtable)->relid,
			attnums);
}
