/*
 * fdw_split.c
 *		Cutting a table that is read through its own wrapper.
 *
 * Ranges are used only if the wrapper hands them to the source; otherwise each
 * would read the whole table.  Bounds are the user's, or else are found with what
 * wrappers commonly push down: min(), max() and count() for an integer key, and
 * count() and OFFSET for the others.
 */
#include "postgres.h"

#include "catalog/pg_index.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "plan/split.h"
#include "source/foreign.h"
#include "util/names.h"
#include "util/sql.h"

#define GUESSED_COLUMN_BYTES 12
#define SAMPLE_ROWS 100
#define MAX_CUTS 1024
#define MAX_DEPTH 3

typedef struct Span
{
	int64 least;
	int64 most;
	int64 rows;
} Span;

typedef struct Cutter
{
	const Key *key;
	const KeyColumn *column; /* its first */
	Range whole;
	int64 batch_rows;
	int64 total_rows;
	int64 rows_below;
	List *bounds;
} Cutter;

/*
 * What to test for NULL.  Of a bare column, our planner may answer from the foreign
 * table's NOT NULL, which is only a promise; and to MySQL a zero date is NULL and not.
 */
static char *
null_sql(const Range *whole, char *column)
{
	char *comparison = psprintf("(%s = %s)", column, column);
	Range nulls = range_restrict(*whole, psprintf("%s IS NULL", comparison));

	return fdw_pushes_down(&nulls) ? comparison : column;
}

static Key *
make_key(const Splitter *splitter, const List *attnums, const Range *whole)
{
	Key *key = palloc0(sizeof(Key));
	ListCell *cell;

	foreach (cell, attnums)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(splitter->mapping->foreign->rd_att, lfirst_int(cell) - 1);
		KeyColumn *column = palloc0(sizeof(KeyColumn));

		column->sql = remote_quote(NameStr(attribute->attname));
		column->local_type = getBaseType(attribute->atttypid);
		column->type_sql =
			format_type_extended(column->local_type, -1,
								 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
		key_check_ordered(column, NameStr(attribute->attname));
		column->null_sql = null_sql(whole, column->sql);
		key->columns = lappend(key->columns, column);
	}
	return key;
}

/* The target's key in the order of its index, of which only a prefix serves ranges. */
static List *
target_key(const Splitter *splitter)
{
	Relation target = splitter->mapping->target;
	List *key = mapping_key(splitter->mapping, splitter->options, false);
	Form_pg_index index;

	(void) RelationGetIndexList(target);
	if (key == NIL || splitter->options->key != NIL || !OidIsValid(target->rd_pkindex))
		return key;
	index = (Form_pg_index) GETSTRUCT(
		SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(target->rd_pkindex)));
	for (int i = 0; i < list_length(key); i++)
		lfirst_int(list_nth_cell(key, i)) = index->indkey.values[i];
	return key;
}

/* Wrappers import no keys, but the target's is most likely the source's. */
static List *
default_attnums(const Splitter *splitter)
{
	List *key = target_key(splitter);
	int width = splitter->options->boundaries ?
					list_length(linitial(splitter->options->boundaries)) :
					1;
	List *attnums = NIL;

	for (int i = 0; i < Min(width, list_length(key)); i++)
		attnums =
			lappend_int(attnums, splitter->mapping->sources[list_nth_int(key, i) - 1]);
	return attnums;
}

static bool
rises_here(const Key *key, const Bound *lower, const Bound *upper)
{
	List *sides[2] = {NIL, NIL};

	for (int i = 0; i < list_length(key->columns); i++)
	{
		sides[0] = lappend(
			sides[0], key_literal(list_nth(key->columns, i), list_nth(lower->values, i)));
		sides[1] = lappend(
			sides[1], key_literal(list_nth(key->columns, i), list_nth(upper->values, i)));
	}
	return row_bool(
		fdw_row(psprintf("SELECT (%s) < (%s) AS rises", names_join(sides[0], ", "),
						 names_join(sides[1], ", "))),
		"rises");
}

static Range
between(const Cutter *cutter, const Bound *lower, const Bound *upper)
{
	return range_restrict(cutter->whole, key_range_condition(cutter->key, lower, upper));
}

/*
 * Text sorts in the source's collation, which we cannot ask about, and MySQL takes
 * "infinity" for the least of dates.  But if two bounds are the wrong way round, the
 * rows between them would be loaded twice, and those the source can count.
 */
static bool
rises(const Cutter *cutter, const Bound *lower, const Bound *upper)
{
	bool collated = false;
	Range overlap;

	if (lower == NULL || upper == NULL)
		return true;
	foreach_ptr (KeyColumn, column, cutter->key->columns)
		collated |= type_is_collatable(column->local_type);
	if (collated ? strcmp(names_join(lower->values, "\n"),
						  names_join(upper->values, "\n")) == 0 :
				   !rises_here(cutter->key, lower, upper))
		return false;
	overlap = between(cutter, upper, lower);
	return fdw_count(&overlap) == 0;
}

static Bound *
bound_at(char *value)
{
	Bound *bound = palloc0(sizeof(Bound));

	bound->values = list_make1(value);
	return bound;
}

static void
add_bound(Cutter *cutter, Bound *bound)
{
	bound->share = Min((double) cutter->rows_below / (double) cutter->total_rows, 1);
	cutter->bounds = lappend(cutter->bounds, bound);
}

static bool
is_integer(const KeyColumn *column)
{
	return column->local_type == INT2OID || column->local_type == INT4OID ||
		   column->local_type == INT8OID;
}

/* Other than of an integer key, this finds only the number of rows. */
static Span
measure(const Cutter *cutter, const Bound *lower, const Bound *upper)
{
	Range range = between(cutter, lower, upper);
	const char *column = cutter->column->sql;
	Span span;
	Row *row;

	if (!is_integer(cutter->column))
		return (Span){.rows = fdw_count(&range)};
	row = fdw_row(
		range_select(&range,
					 psprintf("min(%s)::int8 AS least, max(%s)::int8 AS most, count(*)",
							  column, column),
					 -1));
	span = (Span){row_int(row, "least"), row_int(row, "most"), row_int(row, "count")};

	/* On the source the column may be text, of which min() is not the least number. */
	if (span.least > span.most)
		span.most = span.least;
	return span;
}

/*
 * Cut the integers from "lower" to "end" into equal widths; where the keys are sparse,
 * look into each part and cut again.
 */
static void
cut_integers(Cutter *cutter, const Bound *lower, const Bound *end, Span span, int depth)
{
	uint64 width = (uint64) span.most - (uint64) span.least;
	uint64 parts =
		Min((uint64) Min((span.rows + cutter->batch_rows - 1) / cutter->batch_rows,
						 depth == 0 ? MAX_SEGMENTS : MAX_CUTS),
			width);
	bool is_dense = width / 2 <= (uint64) span.rows;

	if (parts < (depth == 0 ? 2 : 3) || depth > MAX_DEPTH)
	{
		cutter->rows_below += span.rows;
		return;
	}
	for (uint64 i = 1; i <= parts; i++)
	{
		int64 next =
			(int64) ((uint64) span.least + width / parts * i + Min(i, width % parts));
		Bound *cut = i < parts ? bound_at(psprintf(INT64_FORMAT, next)) : NULL;
		const Bound *upper = cut ? cut : end;
		int64 before = cutter->rows_below;

		if (is_dense)
			cutter->rows_below += span.rows / (int64) parts;
		else
			cut_integers(cutter, lower, upper, measure(cutter, lower, upper), depth + 1);
		if (cut != NULL && cutter->rows_below > before)
			add_bound(cutter, cut);
		lower = upper;
	}
}

/* The key of the row that a scan reaches a batch after "lower"; NULL if there is none. */
static Bound *
skip_batch(const Cutter *cutter, const Bound *lower, const Bound *upper)
{
	const KeyColumn *column = cutter->column;
	Range range = between(cutter, lower, upper);
	List *rows;

	if (lower != NULL)
		range =
			range_restrict(range, psprintf("%s <> %s", column->sql,
										   key_literal(column, linitial(lower->values))));
	rows = fdw_select(psprintf("SELECT concat(%s) AS value FROM (%s OFFSET " INT64_FORMAT
							   ") AS next",
							   column->sql, range_select(&range, column->sql, 1),
							   cutter->batch_rows - (lower != NULL)));
	return rows ? bound_at(row_text(linitial(rows), "value")) : NULL;
}

/*
 * Cut at values that the table holds.  ORDER BY would have the source sort it all for
 * each cut, but a scan of the key's index is in order anyway.  Where the source scans
 * in another, the value is a random one, and the rows below it are cut again.
 */
static void
cut_at_values(Cutter *cutter, const Bound *lower, const Bound *upper, int64 rows)
{
	Bound *cut;

	check_stack_depth();
	while (rows > cutter->batch_rows + cutter->batch_rows / 2 &&
		   (cut = skip_batch(cutter, lower, upper)) != NULL &&
		   rises(cutter, lower, cut) && rises(cutter, cut, upper))
	{
		int64 below = measure(cutter, lower, cut).rows;

		cut_at_values(cutter, lower, cut, below);
		add_bound(cutter, cut);
		rows -= below;
		lower = cut;
	}
	cutter->rows_below += rows;
}

/*
 * Does the source compare a value that it has sent just as it does the stored one?  Not
 * a float, nor a MySQL timestamp in the hour that the end of summer time repeats.
 */
static bool
can_cut(const Splitter *splitter, const KeyColumn *column)
{
	Oid type = column->local_type;

	if (type == TIMESTAMPOID || type == TIMESTAMPTZOID)
		return foreign_wrapper(splitter->mapping->table->server) != WRAPPER_MYSQL;
	return is_integer(column) || TypeCategory(type) == TYPCATEGORY_STRING ||
		   type == NUMERICOID || type == DATEOID || type == UUIDOID || type == BYTEAOID;
}

/* A wrapper may hold a whole batch in memory, so long strings must not go unnoticed. */
static int64
guess_row_bytes(const Splitter *splitter, const Range *whole)
{
	TupleDesc desc = splitter->mapping->foreign->rd_att;
	int64 bytes = (int64) GUESSED_COLUMN_BYTES * (desc->natts + 2);
	List *strings = NIL;
	char *sql;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (!column->attisdropped &&
			(column->atttypid == BYTEAOID ||
			 TypeCategory(column->atttypid) == TYPCATEGORY_STRING))
			strings = lappend(strings, remote_quote(NameStr(column->attname)));
	}
	if (strings == NIL)
		return bytes;
	sql = psprintf("SELECT avg(pg_column_size(sample.*))::int8 FROM (%s) AS sample",
				   range_select(whole, names_join(strings, ", "), SAMPLE_ROWS));
	return bytes + row_int(fdw_row(sql), "avg");
}

/* Into batches, with the given bounds among theirs. */
static List *
cut_column(Splitter *splitter, Cutter *cutter, const List *given)
{
	Span all = measure(cutter, NULL, NULL);
	int64 row_bytes = guess_row_bytes(splitter, &cutter->whole);
	const Bound *lower = NULL;
	int64 segments;

	split_set_size(splitter, all.rows * row_bytes);
	segments =
		given ? 1 : split_segment_count(splitter, splitter->bytes, (double) all.rows);
	cutter->total_rows = Max(all.rows, 1);
	cutter->batch_rows = Max(
		Min(splitter->batch_bytes / row_bytes, (all.rows + segments - 1) / segments), 1);

	for (int i = 0; i <= list_length(given); i++)
	{
		Bound *upper = i < list_length(given) ? list_nth(given, i) : NULL;
		Span span = given ? measure(cutter, lower, upper) : all;

		if (is_integer(cutter->column))
			cut_integers(cutter, lower, upper, span, 0);
		else
			cut_at_values(cutter, lower, upper, span.rows);
		if (upper != NULL)
			add_bound(cutter, upper);
		lower = upper;
	}
	return key_segments(splitter, cutter->key, &cutter->whole, cutter->bounds, 0,
						segments);
}

static List *
cut_by_key(Splitter *splitter, const List *attnums, Range whole)
{
	Key *key = make_key(splitter, attnums, &whole);
	Cutter cutter = {key, linitial(key->columns), whole};
	List *given = key_given_bounds(splitter, key);
	Range probe = given ? between(&cutter, linitial(given), NULL) :
						  range_restrict(whole, psprintf("%s < %s", cutter.column->sql,
														 cutter.column->sql));
	bool pushed_down = fdw_pushes_down(&probe);

	for (int i = 1; i < list_length(given); i++)
		if (pushed_down ? !rises(&cutter, list_nth(given, i - 1), list_nth(given, i)) :
						  !rises_here(key, list_nth(given, i - 1), list_nth(given, i)))
			key_report_disorder(list_nth(given, i));
	if (!pushed_down)
	{
		splitter->reason = "its wrapper does not push ranges down";
		return NIL;
	}

	splitter->reason = "its wrapper pushes ranges down";
	if (given == NIL)
		key->columns = list_truncate(key->columns, 1);
	if (list_length(key->columns) == 1 && can_cut(splitter, cutter.column))
		return cut_column(splitter, &cutter, given);
	if (given == NIL)
	{
		splitter->reason =
			psprintf("no bounds can be found for type %s; give \"boundaries\"",
					 format_type_be(cutter.column->local_type));
		return NIL;
	}
	for (int i = 0; i < list_length(given); i++)
		((Bound *) list_nth(given, i))->share = (i + 1.0) / (list_length(given) + 1);
	return key_segments(splitter, key, &whole, given, 0, 1);
}

List *
split_fdw(Splitter *splitter)
{
	const char *name = splitter->mapping->table->source_name;
	Split asked = splitter->options->split;
	Range whole = range_of(relation_name(splitter->mapping->table->source), NULL);
	List *attnums = key_attnums(splitter);
	List *segments = NIL;

	if ((asked != SPLIT_AUTO && asked != SPLIT_KEY && asked != SPLIT_NONE) ||
		splitter->options->partitions != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the wrapper of %s shows no pages or partitions", name),
				errhint("Use split => 'key', and \"filter\" to load a part."));
	if (attnums == NIL)
		attnums = default_attnums(splitter);
	if (attnums == NIL && asked == SPLIT_KEY)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s shows no key to split on", name),
				errhint("Name the columns with \"split_columns\"."));

	split_set_size(splitter, fdw_estimate_bytes(&whole));
	if (asked != SPLIT_NONE && attnums == NIL)
		splitter->reason =
			"it shows no key; with \"split_columns\", workers could share it";
	else if (asked != SPLIT_NONE)
		segments = cut_by_key(splitter, attnums, whole);

	splitter->split = segments ? SPLIT_KEY : SPLIT_NONE;
	if (segments == NIL && asked == SPLIT_KEY)
		ereport(NOTICE, errmsg("%s is read in one piece: %s", name, splitter->reason));
	return segments ? segments :
					  list_make1(split_segment(
						  NULL, list_make1(split_batch(whole, splitter->bytes))));
}
