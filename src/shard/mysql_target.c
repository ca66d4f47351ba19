/*
 * mysql_target.c
 *		Guarding against what mysql_fdw gets wrong, without an error, as it writes.
 *
 * The functions that take a target do nothing for its leaves of other kinds.
 */
#include "postgres.h"

#include "access/table.h"
#include "foreign/foreign.h"

#include "compat.h"
#include "shard/shard.h"
#include "source/mysql.h"

#define AS_TEXT_HINT "Declare the column as text in the foreign table."

/* The types that it can write, and a condition for the values "v" that it would alter. */
static const struct
{
	Oid type;
	const char *altered;
} writable[] = {
	{BOOLOID},
	{INT2OID},
	{INT4OID},
	{INT8OID},
	{TEXTOID},
	{VARCHAROID},
	{BPCHAROID},
	{NAMEOID},
	{JSONOID},
	{BYTEAOID},
	{FLOAT4OID, "v - v <> 0"},
	{FLOAT8OID, "v - v <> 0"},
	{NUMERICOID, "v - v <> 0 OR v::float8::numeric <> v"},
	{DATEOID, "v NOT BETWEEN '0001-01-01' AND '9999-12-31'"},
	{TIMEOID, "v = '24:00' OR v <> v::time(0)"},
	{TIMESTAMPOID,
	 "v::date NOT BETWEEN '0001-01-01' AND '9999-12-31' OR v <> v::timestamp(0)"},
};

/* Its place in writable[], or -1. */
static int
find_writable(Oid type)
{
	for (int i = 0; i < lengthof(writable); i++)
		if (writable[i].type == (type_is_enum(type) ? TEXTOID : type))
			return i;
	return -1;
}

List *
mysql_target_leaves(Oid target)
{
	List *leaves = NIL;

	foreach_oid (leaf, target_foreign_leaves(target))
		if (foreign_target_wrapper(leaf) == WRAPPER_MYSQL)
			leaves = lappend_oid(leaves, leaf);
	return leaves;
}

static void
check_server(Oid leaf)
{
	const char *sql_mode = foreign_target_option(leaf, "sql_mode");
	const char *reconnect = foreign_target_option(leaf, "reconnect");
	bool reconnects = false;

	if (sql_mode == NULL || strcasestr(sql_mode, "STRICT_ALL_TABLES") == NULL ||
		strcasestr(sql_mode, "NO_AUTO_VALUE_ON_ZERO") == NULL)
		shard_refuse(
			leaf, "this sql_mode",
			"The server could cut off a value that does not fit, or replace a zero in an AUTO_INCREMENT column, without an error.",
			"Give the foreign server the option sql_mode "
			"'ANSI_QUOTES,STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'.");
	if (reconnect != NULL && parse_bool(reconnect, &reconnects) && reconnects)
		shard_refuse(leaf, "option \"reconnect\"",
					 "A scan that lost its connection would pass for complete.",
					 "Drop the option from the foreign server.");
}

/* For one of its foreign tables. */
void
mysql_target_check(Relation leaf)
{
	Oid relid = RelationGetRelid(leaf);

	check_server(relid);
	mysql_check_columns(leaf, GetForeignTable(relid)->serverid);
	for (int i = 0; i < leaf->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(leaf->rd_att, i);

		if (column->attisdropped)
			shard_refuse(
				relid, "a dropped column",
				"mysql_fdw would write the columns after it in the wrong places.",
				"Create the foreign table again.");
		if (find_writable(column->atttypid) < 0)
			shard_refuse(relid, psprintf("column \"%s\"", NameStr(column->attname)),
						 psprintf("mysql_fdw cannot write type %s exactly.",
								  format_type_be(column->atttypid)),
						 AS_TEXT_HINT);
	}
}

static int64
count_rows(Oid leaf, const char *counted)
{
	char *sql =
		psprintf("SELECT pg_catalog.count(%s) FROM %s", counted, relation_name(leaf));
	List *rows = shard_select(sql, NULL, 0);

	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("could not count the rows of %s", relation_name(leaf)));
	return row_int(linitial(rows), "count");
}

/*
 * For "upsert" and "delete".  The wrapper names a row by its first column, even if that
 * is only part of a key.
 */
void
mysql_target_check_key(const Statement *statement)
{
	const char *why = "mysql_fdw finds the rows to change by the first column.";

	foreach_oid (leaf, mysql_target_leaves(statement->target))
	{
		const char *key = linitial(statement->key);

		if (leaf != statement->target)
			shard_refuse(statement->target, "this mode",
						 "mysql_fdw cannot change a partition through its parent.",
						 "Use mode replace, or load each partition with a \"filter\".");
		if (list_length(statement->key) != 1 || get_attnum(leaf, key) != 1)
			shard_refuse(leaf, "this key", why,
						 "Give that column alone as \"key\", or use mode replace.");

		/* Text that differs here may be equal there, as "a" and "A" are. */
		if (type_is_collatable(get_atttype(leaf, 1)) &&
			count_rows(leaf, psprintf("DISTINCT %s", quote_identifier(key))) <
				count_rows(leaf, quote_identifier(key)))
			shard_refuse(leaf, "this key", psprintf("%s  That is not unique.", why),
						 "Use mode replace.");
	}
}

/* A number goes as a double, and a time without its fraction of a second. */
void
mysql_target_check_values(const Work *work)
{
	Relation rel;
	Scope scope;

	if (mysql_target_leaves(work->leaf) == NIL)
		return;
	rel = table_open(work->relid, AccessShareLock);
	scope = scope_enter_portable();
	for (int i = 0; i < rel->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(rel->rd_att, i);
		int place = find_writable(column->atttypid);

		if (place < 0 || writable[place].altered == NULL)
			continue;
		foreach_ptr (
			Row, row,
			sql_select(psprintf("SELECT v FROM (SELECT %s FROM %s) AS t (v)"
								" WHERE %s LIMIT 1",
								quote_identifier(NameStr(column->attname)),
								relation_name(work->relid), writable[place].altered)))
			ereport(ERROR, errcode(ERRCODE_FDW_INVALID_DATA_TYPE),
					errmsg("mysql_fdw would alter the value %s in column \"%s\"",
						   row_text(row, "v"), NameStr(column->attname)),
					errhint(AS_TEXT_HINT));
	}
	scope_leave(scope);
	table_close(rel, NoLock);
}

/* Have each scan below "plan" read values as exactly as a source's does. */
void
mysql_target_amend_scans(const PlannedStmt *statement, Plan *plan)
{
	PlannedStmt part = *statement;

	if ((part.planTree = plan) == NULL)
		return;
	if (IsA(plan, ForeignScan))
		mysql_amend_query(&part);
	else if (IsA(plan, SubqueryScan))
		mysql_target_amend_scans(statement, ((SubqueryScan *) plan)->subplan);
	else if (IsA(plan, Append))
		foreach_ptr (Plan, child, ((Append *) plan)->appendplans)
			mysql_target_amend_scans(statement, child);
	mysql_target_amend_scans(statement, plan->lefttree);
	mysql_target_amend_scans(statement, plan->righttree);
}

/* A scan just ends at a value that outgrows its buffer. */
void
mysql_target_check_readable(Oid target, const char *columns)
{
	foreach_oid (leaf, mysql_target_leaves(target))
	{
		int64 before = count_rows(leaf, "*");
		int64 scanned = count_rows(leaf, psprintf("ROW(%s)", columns));

		if (scanned < before && scanned < count_rows(leaf, "*"))
			ereport(
				ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("mysql_fdw can read only " INT64_FORMAT " of the " INT64_FORMAT
					   " rows of %s",
					   scanned, before, relation_name(leaf)),
				errdetail("It stops at a BLOB over 8,192 bytes, so the rows cannot be "
						  "compared."),
				errhint("Use mode replace."));
	}
}

/* It also just ends when the connection is lost, which only the next query shows. */
void
mysql_target_check_connected(Oid target)
{
	foreach_oid (leaf, mysql_target_leaves(target))
		(void) shard_has_rows(leaf);
}
