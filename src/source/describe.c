/*
 * describe.c
 *		What a PostgreSQL source's catalogs say about its tables.
 *
 * What every table needs is asked for all those of a job at once, since a job may
 * have thousands and the source may be far away.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "compat.h"
#include "source/describe.h"
#include "source/foreign.h"
#include "util/json.h"
#include "util/names.h"

/* The tables asked for, by their position from 0. */
#define WANTED                                                                           \
	"wanted (n, oid) AS MATERIALIZED ("                                                  \
	"  SELECT n - 1, to_regclass(name)::oid FROM unnest(%s) WITH ORDINALITY AS u (name, n))"

static void
add_to_print(RemoteTable *table, const char *fact)
{
	table->print = fingerprint(psprintf("%s %s", table->print ? table->print : "", fact));
}

static bool
has_relation(const RemoteTable *table, Oid oid)
{
	foreach_ptr (RemoteRelation, relation, table->relations)
		if (relation->oid == oid)
			return true;
	return false;
}

static void
add_relation(RemoteTable *table, char **row)
{
	RemoteRelation *relation = palloc(sizeof(RemoteRelation));

	relation->oid = atooid(row[1]);
	relation->parent = atooid(row[2]);
	relation->name = psprintf("%s.%s", remote_quote(row[3]), remote_quote(row[4]));
	relation->schema = row[3];
	relation->bare_name = row[4];
	relation->kind = row[5][0];
	relation->readable = field_is_true(row[6]);
	relation->is_heap = field_is_true(row[7]);
	relation->pages = pg_strtoint64(row[8]);
	relation->bytes = pg_strtoint64(row[9]);
	relation->partition_constraint = row[10];
	relation->indexes = pg_strtoint32(row[14]);

	/* Inheritance, unlike partitioning, may reach a child through two parents. */
	if (table->relations == NIL)
		table->row_security = field_is_true(row[11]);
	else if (remote_root(table)->kind != RELKIND_PARTITIONED_TABLE &&
			 has_relation(table, relation->oid))
		return;
	table->is_current &= field_is_true(row[12]);
	table->relations = lappend(table->relations, relation);
	add_to_print(table, psprintf("%s %s %s", row[1], row[13], relation->name));
}

/* Sizes are the files', as statistics may be stale.  The files are those of now. */
static void
describe_relations(Source *source, const char *names, RemoteTable *tables)
{
	List *rows = source_query(
		source,
		psprintf(
			"WITH RECURSIVE " WANTED ","
			" tree (n, oid, parent, level) AS ("
			"   SELECT n, oid, 0::oid, 0 FROM wanted"
			"   UNION ALL"
			"   SELECT t.n, i.inhrelid, t.oid, t.level + 1"
			"   FROM tree t JOIN pg_inherits i ON i.inhparent = t.oid %s)"
			" SELECT t.n, t.oid, t.parent, s.nspname, c.relname, c.relkind, r.readable,"
			"        c.relam = 2,"
			"        coalesce(z.bytes, 0) / current_setting('block_size')::int,"
			"        coalesce(z.bytes, 0) +"
			"          coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)), 0),"
			"        CASE WHEN c.relispartition AND NOT r.readable"
			"             THEN pg_get_partition_constraintdef(c.oid) END,"
			"        row_security_active(c.oid),"
			"        c.relfilenode = 0 OR c.relfilenode = pg_relation_filenode(c.oid),"
			"        c.relfilenode,"
			"        (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indisvalid)"
			" FROM tree t"
			" JOIN pg_class c ON c.oid = t.oid AND c.relpersistence <> 't'"
			" JOIN pg_namespace s ON s.oid = c.relnamespace,"
			"      pg_relation_size(c.oid) AS z (bytes),"
			"      LATERAL (SELECT has_table_privilege(c.oid, 'SELECT')"
			"                  AND has_schema_privilege(s.oid, 'USAGE')"
			"                  AND NOT row_security_active(c.oid)) AS r (readable)"
			" ORDER BY t.n, t.level, t.oid",
			names, source->version >= 140000 ? "AND NOT i.inhdetachpending" : ""));

	foreach_ptr (SourceField, row, rows)
		add_relation(&tables[pg_strtoint32(row[0])], row);
}

/*
 * The columns, as an object by name.  Renaming a label or changing a row type
 * changes what stored values read as; for types that may nest those, a digest of
 * all of them joins the print.
 */
static void
describe_columns(Source *source, const char *names, RemoteTable *tables)
{
	List *rows = source_query(
		source,
		psprintf(
			"WITH RECURSIVE " WANTED ","
			" domain (oid, base, typmod) AS ("
			"   SELECT oid, typbasetype, typtypmod FROM pg_type WHERE typtype = 'd'"
			"   UNION ALL"
			"   SELECT d.oid, t.typbasetype, t.typtypmod"
			"   FROM domain d JOIN pg_type t ON t.oid = d.base AND t.typtype = 'd'),"
			" base AS (SELECT d.* FROM domain d JOIN pg_type t ON t.oid = d.base"
			"          WHERE t.typtype <> 'd')"
			" SELECT w.n,"
			"        json_object_agg(a.attname, json_build_array("
			"          t.oid, t.typname, format_type(t.oid, -1), coalesce(b.typmod, a.atttypmod),"
			"          CASE WHEN t.typelem <> 0 AND t.typlen = -1 THEN 'a' ELSE t.typtype END,"
			"          t.typsend <> 0 AND %s, b.oid IS NOT NULL,"
			"          a.attnotnull AND NOT EXISTS ("
			"            SELECT FROM pg_constraint WHERE conrelid = a.attrelid AND contype = 'n'"
			"                                        AND conkey[1] = a.attnum AND NOT convalidated),"
			"          %s,"
			"          CASE WHEN t.typtype = 'e' THEN"
			"            (SELECT json_object_agg(enumlabel, oid ORDER BY oid)"
			"             FROM pg_enum WHERE enumtypid = t.oid) END,"
			"          a.attnum, a.attcollation) ORDER BY a.attnum),"
			"        CASE WHEN bool_or(t.oid >= 16384 AND t.typtype <> 'e') THEN concat("
			"          (SELECT sum(hashtextextended(enumlabel, oid::int8)) FROM pg_enum),"
			"          (SELECT sum(hashint8extended(f.atttypid::int8 << 16 | f.attnum, c.oid::int8))"
			"           FROM pg_class c JOIN pg_attribute f ON f.attrelid = c.oid"
			"           WHERE c.relkind = 'c')) ELSE '' END"
			" FROM wanted w"
			" JOIN pg_attribute a ON a.attrelid = w.oid AND a.attnum > 0 AND NOT a.attisdropped"
			" LEFT JOIN base b ON b.oid = a.atttypid"
			" JOIN pg_type t ON t.oid = coalesce(b.base, a.atttypid)"
			" GROUP BY w.n",
			names,
			/* Before 17, an infinite interval would read as a finite one. */
			source->version >= 170000 && !HAVE_INFINITE_INTERVALS ?
				"t.typname NOT IN ('interval', '_interval')" :
				"true",
			source->version >= 140000 ?
				"coalesce(nullif(a.attcompression::text, ''),"
				"         left(current_setting('default_toast_compression'), 1))" :
				"'p'"));

	foreach_ptr (SourceField, row, rows)
	{
		RemoteTable *table = &tables[pg_strtoint32(row[0])];

		table->columns = json_parse(row[1]);
		add_to_print(table, row[1]);
		add_to_print(table, row[2]);
	}
}

/* A RemoteTable for each quoted name, or NULL where the source has no such table. */
List *
describe_tables(Source *source, const List *names)
{
	RemoteTable *tables = palloc0(sizeof(RemoteTable) * list_length(names));
	const char *array = source_text_array(names);
	List *described = NIL;

	for (int i = 0; i < list_length(names); i++)
		tables[i].is_current = true;
	describe_relations(source, array, tables);
	describe_columns(source, array, tables);
	for (int i = 0; i < list_length(names); i++)
		described = lappend(described, tables[i].relations ? &tables[i] : NULL);
	return described;
}

/* Look a column up in RemoteTable.columns; NULL if there is none of that name. */
RemoteColumn *
describe_column(Jsonb *columns, const char *name)
{
	List *facts = json_elements(json_child(columns, name));
	RemoteColumn *column;

	if (facts == NIL)
		return NULL;

#define FACT(position) ((JsonbValue *) list_nth(facts, position))
	column = palloc(sizeof(RemoteColumn));
	column->name = pstrdup(name);
	column->type = atooid(json_scalar_text(FACT(0)));
	column->type_name = json_scalar_text(FACT(1));
	column->type_sql = json_scalar_text(FACT(2));
	column->typmod = pg_strtoint32(json_scalar_text(FACT(3)));
	column->type_kind = json_scalar_text(FACT(4))[0];
	column->has_send = FACT(5)->val.boolean;
	column->is_domain = FACT(6)->val.boolean;
	column->not_null = FACT(7)->val.boolean;
	column->compression = json_scalar_text(FACT(8))[0];
	column->labels = FACT(9)->type == jbvNull ? NULL : JsonbValueToJsonb(FACT(9));
#undef FACT
	return column;
}

/* A sequence may feed a column through its default without being owned by it. */
#define FEEDS                                                                            \
	" feed AS ("                                                                         \
	"   SELECT w.n, w.oid, f.adnum AS attnum, d.refobjid AS sequence"                    \
	"   FROM wanted w JOIN pg_attrdef f ON f.adrelid = w.oid"                            \
	"   JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid"      \
	"                   AND d.refclassid = 'pg_class'::regclass"                         \
	"   UNION ALL"                                                                       \
	"   SELECT w.n, w.oid, d.refobjsubid, d.objid"                                       \
	"   FROM wanted w"                                                                   \
	"   JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = w.oid"  \
	"                   AND d.classid = 'pg_class'::regclass AND d.deptype IN ('a', 'i'))"

/* For each table, NULL or an object with the position of each column's sequence. */
List *
describe_sequences(Source *source, const List *names)
{
	char *sql = psprintf(
		"WITH " WANTED "," FEEDS " SELECT json_object_agg(n, positions) FROM ("
		"   SELECT f.n, json_object_agg(a.attname,"
		"          CASE WHEN has_sequence_privilege(s.seqrelid, 'SELECT, USAGE')"
		"               THEN pg_sequence_last_value(s.seqrelid) END) AS positions"
		"   FROM feed f JOIN pg_sequence s ON s.seqrelid = f.sequence"
		"   JOIN pg_attribute a ON a.attrelid = f.oid AND a.attnum = f.attnum"
		"   GROUP BY f.n) AS t",
		source_text_array(names));

	/* The loaded values alone are enough, should a sequence be out of reach. */
	char **row = source_try_row(source, sql);
	Jsonb *all = row && row[0] ? json_parse(row[0]) : NULL;
	List *positions = NIL;

	for (int i = 0; i < list_length(names); i++)
		positions = lappend(positions, json_child(all, psprintf("%d", i)));
	return positions;
}

/* Those of the tables' sequences that we may not read, as a list for SQL; or NULL. */
char *
describe_hidden_sequences(Source *source, const List *names)
{
	char **row = source_try_row(
		source,
		psprintf(
			"WITH " WANTED "," FEEDS
			" SELECT string_agg(DISTINCT s.seqrelid::regclass::text, ', ')"
			"        FILTER (WHERE NOT has_sequence_privilege(s.seqrelid, 'SELECT, USAGE'))"
			" FROM feed f JOIN pg_sequence s ON s.seqrelid = f.sequence",
			source_text_array(names)));

	return row ? row[0] : NULL;
}

/* The key of the index that serves ranges best and needs only these columns, or NIL. */
List *
describe_key(Source *source, const RemoteRelation *relation, const List *columns)
{
	List *rows = source_query(
		source,
		psprintf(
			"SELECT unnest(names) FROM ("
			"  SELECT array_agg(a.attname ORDER BY k.n) AS names"
			"  FROM pg_index i"
			"  CROSS JOIN generate_series(0, i.indnkeyatts - 1) AS k (n)"
			"  JOIN pg_opclass o ON o.oid = i.indclass[k.n]"
			"  JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[k.n]"
			"  WHERE i.indrelid = %u AND i.indisvalid AND i.indpred IS NULL"
			"    AND o.opcmethod = 403 AND o.opcdefault"
			"    AND a.attcollation = i.indcollation[k.n]"
			"    AND a.attname = ANY (%s)"
			"    AND has_column_privilege(a.attrelid, a.attnum, 'SELECT')"
			"  GROUP BY i.indexrelid, i.indisprimary, i.indisunique, i.indnkeyatts"
			"  HAVING count(*) = i.indnkeyatts AND count(*) <= 10"
			"  ORDER BY i.indisprimary DESC, i.indisunique DESC,"
			"           bool_and(a.attnotnull) DESC, count(*), i.indexrelid"
			"  LIMIT 1) AS best",
			relation->oid, source_text_array(columns)));
	List *names = NIL;

	foreach_ptr (SourceField, row, rows)
		names = lappend(names, row[0]);
	return names;
}

/* The source's plan for a query, as JSON text. */
static char *
explain(Source *source, const char *settings, const char *query)
{
	return source_row(source, source_isolate(NULL, psprintf("%sEXPLAIN (FORMAT JSON) %s",
															settings, query)))[0];
}

static bool
has_node(const char *plan, const char *type)
{
	return strstr(plan, psprintf("\"Node Type\": \"%s\"", type)) != NULL;
}

/* Can the rows be read in the order of an expression, through indexes alone? */
bool
describe_is_indexed(Source *source, const Range *range, const char *expression)
{
	char *query = psprintf("%s ORDER BY 1", range_select(range, expression, -1));

	return !has_node(explain(source, "SET LOCAL enable_sort = off; ", query), "Sort");
}

/* The source's guess at the size of a range that indexes find, or else -1. */
double
describe_lookup_bytes(Source *source, const Range *range)
{
	char *text = explain(source, "", range_select(range, "*", -1));
	Jsonb *plan =
		json_child(JsonbValueToJsonb(linitial(json_elements(json_parse(text)))), "Plan");

	if (has_node(text, "Seq Scan") || has_node(text, "Foreign Scan"))
		return -1;
	return strtod(json_text(plan, "Plan Rows"), NULL) *
		   strtod(json_text(plan, "Plan Width"), NULL);
}

bool
describe_has_primary_key(Source *source, const RemoteRelation *relation)
{
	return source_query(
			   source,
			   psprintf("SELECT 1 FROM pg_index WHERE indrelid = %u AND indisprimary",
						relation->oid)) != NIL;
}

/* Does an index rule out two rows that agree in these columns? */
bool
describe_is_unique(Source *source, const RemoteRelation *relation, const List *columns)
{
	return source_query(
			   source,
			   psprintf(
				   "SELECT 1 FROM pg_index i"
				   " WHERE indrelid = %u AND indisunique AND indisvalid AND indpred IS NULL"
				   "   AND indkey[0:indnkeyatts - 1] <@ ARRAY("
				   "         SELECT attnum FROM pg_attribute"
				   "         WHERE attrelid = indrelid AND attname = ANY (%s))"
				   "   AND NOT EXISTS (SELECT FROM pg_opclass"
				   "                   WHERE oid = ANY (indclass) AND NOT opcdefault)",
				   relation->oid, source_text_array(columns))) != NIL;
}

/*
 * The schema of the operators that agree with the type's ORDER BY, or NULL for
 * pg_catalog.  Under our search path, a bare "<" on citext would compare as text.
 */
char *
describe_ordering_schema(Source *source, const RemoteColumn *column)
{
	List *rows;

	if (column->type < FirstGenbkiObjectId)
		return NULL;
	rows = source_query(
		source,
		psprintf("SELECT p.oprnamespace::regnamespace"
				 " FROM pg_opclass c"
				 " JOIN pg_amop m ON m.amopfamily = c.opcfamily AND m.amopstrategy = 1"
				 "  AND m.amoplefttype = c.opcintype AND m.amoprighttype = c.opcintype"
				 " JOIN pg_operator p ON p.oid = m.amopopr"
				 " WHERE c.opcmethod = 403 AND c.opcdefault AND c.opcintype = %u",
				 column->type));
	return rows ? ((char **) linitial(rows))[0] : NULL;
}
