/*
 * columns.c
 *		Matching the columns of a remote table, its foreign table and its target.
 *
 * The mapping is not stored.  Each task works it out again, with the job's rights
 * as they are then.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_constraint.h"
#include "foreign/foreign.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"

#include "compat.h"
#include "plan/columns.h"
#include "source/foreign.h"
#include "util/json.h"
#include "util/names.h"
#include "util/sql.h"

/* With NULL for the dropped ones, so that positions hold. */
List *
mapping_column_names(Relation rel)
{
	List *names = NIL;

	for (int i = 0; i < rel->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(rel->rd_att, i);

		names = lappend(names, column->attisdropped ? NULL : NameStr(column->attname));
	}
	return names;
}

/* Exact matches come first, so that "Id" cannot take the place of "id". */
static void
match_columns(Mapping *mapping)
{
	List *sources = mapping_column_names(mapping->foreign);
	List *targets = mapping_column_names(mapping->target);
	ListCell *cell;

	mapping->sources = palloc0(sizeof(AttrNumber) * list_length(targets));
	for (int loosely = 0; loosely < 2; loosely++)
		foreach (cell, sources)
		{
			const char *name = lfirst(cell);
			int found;

			if (name == NULL)
				continue;
			found = loosely ? names_match(targets, name) :
							  attnameAttNum(mapping->target, name, false) - 1;
			if (found >= 0)
			{
				mapping->sources[found] = (AttrNumber) (foreach_current_index(cell) + 1);
				lfirst(list_nth_cell(targets, found)) = NULL;
				lfirst(cell) = NULL;
			}
			else if (loosely && mapping->mode != MODE_DELETE &&
					 mapping->mode != MODE_MERGE)
				ereport(
					ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("column \"%s\" of %s has no match in %s", name,
						   mapping->table->source_name,
						   table_target_name(mapping->table)),
					errhint("Add it to the target, or rename or drop it in the foreign "
							"table."));
		}
}

static Relation
open_end(Oid relid, const char *name)
{
	Relation rel = try_table_open(relid, AccessShareLock);

	if (rel == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("%s was dropped", name),
				errhint("Cancel the job, or take the table out with bulkload_skip()."));
	return rel;
}

Mapping *
mapping_open(const Job *job, const JobTable *table)
{
	Mapping *mapping = palloc(sizeof(Mapping));

	mapping->table = table;
	mapping->mode = job->mode;
	mapping->foreign = open_end(table->source, table->source_name);
	mapping->target = open_end(OidIsValid(table->target) ? table->target : table->source,
							   table_target_name(table));
	foreign_check_readable(table->source);
	match_columns(mapping);
	return mapping;
}

void
mapping_close(Mapping *mapping)
{
	table_close(mapping->target, AccessShareLock);
	table_close(mapping->foreign, AccessShareLock);
}

static void
report_mismatch(const Mapping *mapping, int sqlstate, const char *detail)
{
	ereport(ERROR, errcode(sqlstate),
			errmsg("foreign table %s does not match its remote table: %s",
				   mapping->table->source_name, detail),
			errhint("Import it again, or mend it with ALTER FOREIGN TABLE."));
}

/* NULL under the transport "fdw". */
RemoteColumn *
mapping_remote_column(const Mapping *mapping, int attnum)
{
	const char *name;
	RemoteColumn *column;

	if (mapping->table->transport == TRANSPORT_FDW)
		return NULL;
	name = foreign_remote_column(mapping->foreign, attnum);
	column = describe_column(mapping->table->source_columns, name);
	if (column == NULL)
		report_mismatch(mapping, ERRCODE_UNDEFINED_COLUMN,
						psprintf("column \"%s\" does not exist there", name));
	return column;
}

/*
 * Would reading the remote type's text as the declared type be exact, or else an
 * error?
 */
static bool
reads_faithfully(const RemoteColumn *remote, Oid type, int32 typmod)
{
	char category = TypeCategory(type);

	if (remote->type >= FirstGenbkiObjectId || type >= FirstGenbkiObjectId ||
		category == TYPCATEGORY_STRING)
		return true;
	if (remote->type == type)
		return typmod < 0 || typmod == remote->typmod;
	if (OidIsValid(get_element_type(type)) && OidIsValid(get_element_type(remote->type)))
		return reads_faithfully(&(RemoteColumn){.type = get_element_type(remote->type),
												.typmod = remote->typmod},
								get_element_type(type), typmod);
	return TypeCategory(remote->type) == TYPCATEGORY_STRING || type == INT2OID ||
		   type == INT4OID || type == INT8OID || (type == NUMERICOID && typmod < 0) ||
		   type == JSONOID || type == JSONBOID;
}

/* IMPORT FOREIGN SCHEMA gives each column this option, and leaves none out. */
static bool
is_as_imported(Relation foreign)
{
	for (int i = 0; i < foreign->rd_att->natts; i++)
		if (TupleDescAttr(foreign->rd_att, i)->attisdropped ||
			!foreign_option(
				GetForeignColumnOptions(RelationGetRelid(foreign), (AttrNumber) (i + 1)),
				"column_name"))
			return false;
	return true;
}

/* Refuse a foreign table that the remote one has moved away from. */
void
mapping_check_remote(const Mapping *mapping)
{
	List *read = NIL;

	for (int i = 0; i < mapping->foreign->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(mapping->foreign->rd_att, i);
		int32 typmod = column->atttypmod;
		RemoteColumn *remote;
		Oid type;

		if (column->attisdropped)
			continue;
		remote = mapping_remote_column(mapping, i + 1);
		type = getBaseTypeAndTypmod(column->atttypid, &typmod);
		if (!reads_faithfully(remote, type, typmod))
			report_mismatch(
				mapping, ERRCODE_DATATYPE_MISMATCH,
				psprintf("column \"%s\" is %s here and %s there",
						 NameStr(column->attname), format_type_with_typemod(type, typmod),
						 format_type_with_typemod(remote->type, remote->typmod)));
		read = lappend(read, makeString(remote->name));
	}

	/* A column left out on purpose takes its default; one added since would be lost. */
	if (mapping->mode > MODE_UPSERT || !is_as_imported(mapping->foreign))
		return;
	foreach_ptr (char, name, json_keys(mapping->table->source_columns))
	{
		int wanted = attnameAttNum(mapping->target, name, false);

		if (!list_member(read, makeString(name)) &&
			(mapping->table->creates_target ||
			 (wanted > 0 && mapping->sources[wanted - 1] == 0)))
			report_mismatch(mapping, ERRCODE_UNDEFINED_COLUMN,
							psprintf("column \"%s\" exists only there", name));
	}
}

/* A column that an argument names. */
AttrNumber
mapping_find_column(Relation rel, const char *typed, const char *argument)
{
	List *names = mapping_column_names(rel);
	int found = names_match_typed(names, typed);

	if (found < 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" in \"%s\" does not exist in %s", typed, argument,
					   relation_label(RelationGetRelid(rel))),
				strchr(typed, ',') ?
					errhint("Give each column as an element of its own, as in '{a,b}'.") :
					errhint("Its columns are: %s.",
							names_sample(list_difference_ptr(names, list_make1(NULL)))));
	return (AttrNumber) (found + 1);
}

static List *
primary_key(Relation rel)
{
	Oid constraint;
	Bitmapset *columns = get_primary_key_attnos(RelationGetRelid(rel), true, &constraint);
	List *key = NIL;

	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
		key = lappend_int(key, i + FirstLowInvalidHeapAttributeNumber);
	return key;
}

/*
 * The numbers of the target's columns that rows are matched on; NIL if the source
 * lacks one.
 */
List *
mapping_key(const Mapping *mapping, const Options *options, bool required)
{
	List *key = options->key ? NIL : primary_key(mapping->target);
	ListCell *cell;

	foreach_ptr (char, name, options->key)
		key = list_append_unique_int(key,
									 mapping_find_column(mapping->target, name, "key"));
	if (key == NIL && required)
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
				errmsg("%s has no primary key to match rows on",
					   table_target_name(mapping->table)),
				errhint("Name the columns with \"key\"."));

	foreach (cell, key)
		if (mapping->sources[lfirst_int(cell) - 1] == 0)
		{
			if (!required)
				return NIL;
			ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
					errmsg("key column \"%s\" has no match in %s",
						   NameStr(*attnumAttName(mapping->target, lfirst_int(cell))),
						   mapping->table->source_name),
					errhint("Name other columns with \"key\"."));
		}
	return key;
}
