/*
 * definition.c
 *		The definition of a PostgreSQL source's table, for creating its like.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "compat.h"
#include "source/definition.h"
#include "util/json.h"

/* The table, with its partitions if it has any. */
#define TREE                                                                             \
	"(SELECT relid, parentrelid, level FROM pg_partition_tree(%s) WHERE level > 0"       \
	" UNION ALL SELECT %s, NULL, 0) AS tree"

static List *
query(Source *source, const char *sql)
{
	return source_query(source, source_isolate(NULL, sql));
}

/*
 * A column's default just draws from the sequence that it owns, as that of a
 * serial does.
 */
#define IS_SERIAL                                                                        \
	"EXISTS (SELECT FROM pg_attrdef WHERE adrelid = a.attrelid AND adnum = a.attnum"     \
	"  AND pg_get_expr(adbin, adrelid) = format('nextval(''%%s''::regclass)', replace("  \
	"    pg_get_serial_sequence(a.attrelid::regclass::text, a.attname), '''', '''''')))"

static void
fetch_columns(Source *source, const char *table, Blueprint *blueprint)
{
	List *rows = query(
		source,
		psprintf(
			"SELECT a.attname,"
			"       EXISTS (SELECT FROM pg_constraint WHERE conrelid = a.attrelid"
			"               AND contype = 'n' AND conkey[1] = a.attnum AND NOT convalidated),"
			"       (SELECT format('START %%s INCREMENT %%s MINVALUE %%s MAXVALUE %%s CACHE %%s%%s',"
			"                      seqstart, seqincrement, seqmin, seqmax, seqcache,"
			"                      CASE WHEN seqcycle THEN ' CYCLE' END)"
			"        WHERE seqrelid IS NOT NULL),"
			"       seqtypid::regtype,"
			"       CASE a.attidentity WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END"
			" FROM pg_attribute a"
			" LEFT JOIN pg_sequence ON seqrelid ="
			"   CASE WHEN a.attidentity <> '' OR (a.atthasdef AND " IS_SERIAL ")"
			"        THEN pg_get_serial_sequence(a.attrelid::regclass::text, a.attname)::regclass END"
			" WHERE a.attrelid = %s AND a.attnum > 0 AND NOT a.attisdropped",
			table));

	foreach_ptr (SourceField, row, rows)
		foreach_ptr (BlueprintColumn, column, blueprint->columns)
			if (strcmp(column->remote_name, row[0]) == 0)
			{
				/* The column of a NOT VALID not-null constraint may hold NULLs. */
				column->not_null &= !field_is_true(row[1]);
				column->sequence = row[2];
				column->sequence_type = row[3];
				column->identity = row[4];
			}
}

/* Returns the tables' OIDs, in the same order. */
static List *
fetch_tables(Source *source, const char *table, Blueprint *blueprint)
{
	List *rows = query(source, psprintf("SELECT c.oid, parentrelid::oid, c.relname,"
										"       pg_get_expr(c.relpartbound, c.oid),"
										"       pg_get_partkeydef(c.oid)"
										" FROM " TREE " JOIN pg_class c ON c.oid = relid"
										" ORDER BY level, c.oid",
										table, table));
	List *oids = NIL;

	blueprint->tables = NIL;
	foreach_ptr (SourceField, row, rows)
	{
		BlueprintTable *part = palloc0(sizeof(BlueprintTable));

		for (int i = 0; row[1] != NULL && part->parent == NULL; i++)
			if (list_nth_oid(oids, i) == atooid(row[1]))
				part->parent = list_nth(blueprint->tables, i);
		part->name = row[2];
		part->bound = row[3];
		part->partition_key = row[4];
		blueprint->tables = lappend(blueprint->tables, part);
		oids = lappend_oid(oids, atooid(row[0]));
	}
	return oids;
}

/* A partition's part of its parent's index comes with that index. */
static void
fetch_indexes(Source *source, const char *table, const List *oids, Blueprint *blueprint)
{
	List *rows = query(
		source,
		psprintf(
			"SELECT i.indrelid, c.relname, k.oid IS NOT NULL, i.indisunique,"
			"       coalesce(pg_get_constraintdef(k.oid),"
			"                substr(pg_get_indexdef(c.oid), 1 + length(format("
			"                  'CREATE %%sINDEX %%I ON %%s%%s ',"
			"                  CASE WHEN i.indisunique THEN 'UNIQUE ' END, c.relname,"
			"                  CASE c.relkind WHEN 'I' THEN 'ONLY ' END, relid))))"
			" FROM " TREE " JOIN pg_index i ON i.indrelid = relid AND i.indisvalid"
			" JOIN pg_class c ON c.oid = i.indexrelid AND (level = 0 OR NOT c.relispartition)"
			" LEFT JOIN pg_constraint k ON k.conindid = c.oid AND k.conrelid = relid"
			"  AND k.contype IN ('p', 'u', 'x')"
			" ORDER BY c.oid",
			table, table));

	foreach_ptr (SourceField, row, rows)
		for (int i = 0; i < list_length(oids); i++)
			if (list_nth_oid(oids, i) == atooid(row[0]))
			{
				BlueprintTable *part = list_nth(blueprint->tables, i);
				BlueprintIndex *index = palloc(sizeof(BlueprintIndex));

				*index = (BlueprintIndex){row[1], field_is_true(row[2]),
										  field_is_true(row[3]), row[4]};
				part->indexes = lappend(part->indexes, index);
			}
}

static void
fetch_foreign_keys(Source *source, const char *table, Blueprint *blueprint)
{
	char **row = linitial(query(
		source,
		psprintf("SELECT json_object_agg(k.conname, json_build_object("
				 "  'columns', left(def, strpos(def, marker) - 1),"
				 "  'table', format('\"%%s\".\"%%s\"', replace(n.nspname, '\"', '\"\"'),"
				 "                  replace(r.relname, '\"', '\"\"')),"
				 "  'rest', substr(def, strpos(def, marker) + length(marker))))"
				 " FROM pg_constraint k JOIN pg_class r ON r.oid = k.confrelid"
				 " JOIN pg_namespace n ON n.oid = r.relnamespace,"
				 "      pg_get_constraintdef(k.oid) AS def,"
				 "      concat(' REFERENCES ', k.confrelid::regclass) AS marker"
				 " WHERE k.conrelid = %s AND k.conparentid = 0",
				 table)));

	blueprint->foreign_keys = row[0] ? json_parse(row[0]) : NULL;
}

/* What the table or any of its partitions has, and a blueprint does not. */
static void
fetch_left_out(Source *source, const char *table, Blueprint *blueprint)
{
	List *rows = query(
		source,
		psprintf(
			"SELECT DISTINCT what COLLATE \"C\""
			" FROM " TREE " JOIN pg_class c ON c.oid = relid, LATERAL (VALUES"
			"  ('CHECK constraints', c.relchecks > 0),"
			"  ('NOT NULL constraints that are NOT VALID', EXISTS ("
			"    SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated)),"
			"  ('column storage and compression', EXISTS ("
			"    SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid"
			"    AND (attstorage <> typstorage OR to_jsonb(a) ->> 'attcompression' <> ''))),"
			"  ('comments', EXISTS ("
			"    SELECT FROM pg_description WHERE objoid = c.oid AND classoid = c.tableoid)),"
			"  ('defaults and generation expressions', EXISTS ("
			"    SELECT FROM pg_attribute a WHERE attrelid = c.oid AND atthasdef AND NOT attisdropped"
			"    AND NOT (level = 0 AND " IS_SERIAL ")"
			"    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = parentrelid"
			"                    AND attname = a.attname AND atthasdef))),"
			"  ('foreign keys of partitions', level > 0 AND EXISTS ("
			"    SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' AND conparentid = 0)),"
			"  ('grants', c.relacl IS NOT NULL),"
			"  ('inheritance', NOT c.relispartition AND EXISTS ("
			"    SELECT FROM pg_inherits WHERE inhrelid = c.oid)),"
			"  ('replica identity', c.relreplident IN ('f', 'i')),"
			"  ('row security', c.relrowsecurity),"
			"  ('rules', c.relhasrules AND c.relkind IN ('r', 'p')),"
			"  ('storage parameters', c.reloptions IS NOT NULL),"
			"  ('tablespace', c.reltablespace <> 0),"
			"  ('triggers', EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal))"
			" ) AS features (what, present)"
			" WHERE present ORDER BY 1",
			table, table));

	foreach_ptr (SourceField, row, rows)
		blueprint->left_out = lappend(blueprint->left_out, row[0]);
}

/* Add to a blueprint that has the foreign table's columns. */
void
definition_fetch(Source *source, const char *name, Blueprint *blueprint)
{
	char *table = psprintf("%s::regclass", quote_literal_cstr(name));

	fetch_columns(source, table, blueprint);
	fetch_indexes(source, table, fetch_tables(source, table, blueprint), blueprint);
	fetch_foreign_keys(source, table, blueprint);
	fetch_left_out(source, table, blueprint);
}
