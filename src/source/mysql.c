/*
 * mysql.c
 *		Guarding against what mysql_fdw gets wrong without an error.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "compat.h"
#include "source/foreign.h"
#include "source/mysql.h"
#include "util/names.h"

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
		tests = lappend(tests, mysql_has_zero_byte(llast(names)));
	}
	if (tests != NIL && source_has(range, psprintf("(%s)", names_join(tests, " OR "))))
		ereport(
			ERROR, errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
			errmsg("the source has text with a zero byte, which PostgreSQL cannot hold"),
			errdetail("It is in one of these columns: %s.", names_join(names, ", ")),
			errhint(
				"Remove it on the source, or declare the column bytea in the foreign table."));
}
