/*
 * mysql.c
 *		Guarding against what mysql_fdw gets wrong without an error.
 */
#include "postgres.h"

#include "access/table.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"

#include "compat.h"
#include "source/foreign.h"
#include "source/mysql.h"
#include "util/names.h"
#include "util/sql.h"

#define LONGEST_BLOB 8192

/* MySQL sends "?" for what a character set lacks, and the wrapper converts nothing. */
static void
check_character_set(const ForeignServer *server, const char *column)
{
	const char *charset = foreign_option(server->options, "character_set");
	bool holds_utf8 =
		GetDatabaseEncoding() == PG_UTF8 || GetDatabaseEncoding() == PG_SQL_ASCII;

	if (holds_utf8 && charset != NULL && pg_strcasecmp(charset, "utf8mb4") == 0)
		return;
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("server \"%s\" could garble the text in column \"%s\"", server->servername,
			   column),
		errdetail(
			"Unless its character_set is utf8mb4, characters such as emoji arrive as \"?\"."),
		holds_utf8 ?
			errhint("Run ALTER SERVER %s OPTIONS (%s character_set 'utf8mb4').",
					quote_identifier(server->servername), charset ? "SET" : "ADD") :
			errhint("Load into a database with the encoding UTF8."));
}

/* Does nothing for another wrapper's table. */
void
mysql_check_columns(Relation foreign, Oid server)
{
	if (foreign_wrapper(server) != WRAPPER_MYSQL)
		return;
	for (int i = 0; i < foreign->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(foreign->rd_att, i);
		Oid type;

		if (column->attisdropped)
			continue;
		type = getBaseType(column->atttypid);
		if (column->attlen == -1 && type != NUMERICOID && type != BYTEAOID)
			check_character_set(GetForeignServer(server), NameStr(column->attname));
	}
}

/* The scan that a query on one table ends in, if that is mysql_fdw's own. */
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
	return scan->scan.scanrelid > 0 && foreign_wrapper(scan->fs_server) == WRAPPER_MYSQL ?
			   scan :
			   NULL;
}

static bool
is_float(Form_pg_attribute column)
{
	return !column->attisdropped && (getBaseType(column->atttypid) == FLOAT4OID ||
									 getBaseType(column->atttypid) == FLOAT8OID);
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
		char *name = psprintf(
			"`%s`", names_replace(foreign_remote_column(foreign, attnum), "`", "``"));

		/* This makes a DOUBLE of a number, and unlike a cast leaves a string alone. */
		if (widened && is_float(TupleDescAttr(foreign->rd_att, attnum - 1)))
			name = psprintf("IF(TRUE, %s, 0e0)", name);
		columns = lappend(columns, name);
	}
	return psprintf("SELECT %s FROM ", columns ? names_join(columns, ", ") : "NULL");
}

/*
 * The wrapper keeps its query, and then the numbers of that query's columns, at the
 * head of fdw_private.  That is no interface, so it counts only if the two agree.
 */
static bool
widen_query(Relation foreign, List *private)
{
	List *attnums;
	char *plain;

	if (list_length(private) < 2 || linitial(private) == NULL ||
		!IsA(linitial(private), String) ||
		((attnums = lsecond(private)) != NIL && !IsA(attnums, IntList)))
		return false;
	plain = select_clause(foreign, attnums, false);
	if (strncmp(strVal(linitial(private)), plain, strlen(plain)) != 0)
		return false;
	linitial(private) = makeString(psprintf("%s%s", select_clause(foreign, attnums, true),
											strVal(linitial(private)) + strlen(plain)));
	return true;
}

/*
 * The client library rounds a FLOAT to six digits, but not a DOUBLE.  The wrapper pushes
 * no cast down, so we put one into the query that it has planned.
 */
void
mysql_widen_floats(PlannedStmt *statement)
{
	ForeignScan *scan = find_scan(statement->planTree);
	Relation foreign;

	if (scan == NULL)
		return;
	foreign =
		table_open(rt_fetch(scan->scan.scanrelid, statement->rtable)->relid, NoLock);
	if (!widen_query(foreign, scan->fdw_private))
		for (int i = 0; i < foreign->rd_att->natts; i++)
			if (getBaseType(TupleDescAttr(foreign->rd_att, i)->atttypid) == FLOAT4OID)
				ereport(
					ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg(
						"this mysql_fdw would read only six digits of column \"%s\" of %s",
						NameStr(TupleDescAttr(foreign->rd_att, i)->attname),
						relation_label(RelationGetRelid(foreign))),
					errhint("Load a view that casts it to DOUBLE."));
	table_close(foreign, NoLock);
}

/* Does the source find a row that meets a condition?  False if it cannot be asked. */
static bool
source_has(const Range *range, const char *condition)
{
	Range rows = range_restrict(*range, condition);

	return fdw_pushes_down(&rows) && fdw_count(&rows) > 0;
}

static void
check_blobs(const Range *range, const RowFormat *format)
{
	for (int i = 0; i < format->desc->natts; i++)
	{
		const char *name = format->columns[i].name;

		if (format->columns[i].travel != TRAVEL_NONE &&
			TupleDescAttr(format->desc, i)->atttypid == BYTEAOID &&
			source_has(range,
					   psprintf("length(%s) > %d", remote_quote(name), LONGEST_BLOB)))
			ereport(
				ERROR, errcode(ERRCODE_FDW_INVALID_STRING_LENGTH_OR_BUFFER_LENGTH),
				errmsg("column \"%s\" has a value that is too long for mysql_fdw", name),
				errdetail("It reads at most %d bytes of a BLOB, but any length of text.",
						  LONGEST_BLOB),
				errhint(
					"On the source, create a view with concat('\\\\x', hex(%s)) in that "
					"column's place.  Import it, and load it with this table as its "
					"\"target\".",
					name));
	}
}

/*
 * A scan just ends when the connection is killed or a value outgrows its buffer.  A
 * table in use may grow meanwhile, so as many rows as were there before will do too.
 */
void
mysql_check_row_count(const Range *range, const RowFormat *format, int64 rows,
					  int64 count_before)
{
	int64 now = fdw_count(range);
	int64 least = Min(count_before, now);

	if (rows >= least)
		return;
	check_blobs(range, format);
	ereport(
		ERROR, errcode(ERRCODE_FDW_UNABLE_TO_CREATE_EXECUTION),
		errmsg("the wrapper returned " INT64_FORMAT " of " INT64_FORMAT " rows", rows,
			   least),
		errhint("mysql_fdw stops silently at a lost connection, and at a long value.  "
				"Declare a column that may exceed 64 kB as text in the foreign table."));
}

/* Text is cut at a zero byte, of which only the source can know. */
void
mysql_check_zero_bytes(const Range *range, const RowFormat *format)
{
	List *tests = NIL;
	List *names = NIL;

	for (int i = 0; i < format->desc->natts; i++)
	{
		Oid type = TupleDescAttr(format->desc, i)->atttypid;

		if (format->columns[i].travel == TRAVEL_NONE ||
			(type != TEXTOID && type != VARCHAROID && type != BPCHAROID))
			continue;
		names = lappend(names, remote_quote(format->columns[i].name));
		tests = lappend(tests, psprintf("%s ~* E'\\\\x00'", (char *) llast(names)));
	}
	if (tests != NIL && source_has(range, psprintf("(%s)", names_join(tests, " OR "))))
		ereport(
			ERROR, errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
			errmsg("the source has text with a zero byte, which PostgreSQL cannot hold"),
			errdetail("It is in one of these columns: %s.", names_join(names, ", ")),
			errhint(
				"Remove it on the source, or declare the column bytea in the foreign table."));
}
