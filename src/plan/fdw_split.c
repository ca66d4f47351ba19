/*
 * fdw_split.c
 *		Cutting a table that is read through its own wrapper.
 *
 * Ranges are used only if the wrapper hands them to the source; otherwise each
 * would read the whole table.  Bounds are the user's or, for an integer key, come
 * from min(), max() and count(), which is about all that wrappers push down.
 */
#include "postgres.h"

#include "catalog/pg_index.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "plan/split.h"
#include "source/foreign.h"
#include "util/names.h"
#include "util/sql.h"

#define GUESSED_COLUMN_BYTES 12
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
	Range whole;
	int64 batch_rows;
	int64 total_rows;
	int64 highest;
	int64 rows_below;
	List *bounds;
} Cutter;

static Key *
make_key(const Splitter *splitter, const List *attnums)
{
	Key *key = palloc0(sizeof(Key));
	ListCell *cell;

	foreach (cell, attnums)
	{
		Form_pg_attribute attribute =
			TupleDescAttr(splitter->mapping->foreign->rd_att, lfirst_int(cell) - 1);
		KeyColumn *column = palloc0(sizeof(KeyColumn));

		/* A foreign table's NOT NULL is only a promise, so it is not relied on. */
		column->sql = remote_quote(NameStr(attribute->attname));
		column->local_type = getBaseType(attribute->atttypid);
		column->type_sql =
			format_type_extended(column->local_type, -1,
								 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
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

static Bound *
integer_bound(int64 value)
{
	Bound *bound = palloc0(sizeof(Bound));

	bound->values = list_make1(psprintf(INT64_FORMAT, value));
	return bound;
}

static Span
measure(const Cutter *cutter, const Bound *lower, const Bound *upper)
{
	const char *column = ((KeyColumn *) linitial(cutter->key->columns))->sql;
	Range range =
		range_restrict(cutter->whole, key_range_condition(cutter->key, lower, upper));
	Scope scope = scope_enter_portable();
	Row *row = linitial(sql_select(
		range_select(&range,
					 psprintf("min(%s)::int8 AS least, max(%s)::int8 AS most, count(*)",
							  column, column),
					 -1)));

	scope_leave(scope);
	return (Span){row_int(row, "least"), row_int(row, "most"), row_int(row, "count")};
}

static void
add_bound(Cutter *cutter, Bound *bound)
{
	bound->share = Min((double) cutter->rows_below / (double) cutter->total_rows, 1);
	cutter->bounds = lappend(cutter->bounds, bound);
}

/* Cut into equal widths; where the keys are sparse, look into each part and cut again. */
static void
cut_span(Cutter *cutter, Span span, int depth)
{
	uint64 width = (uint64) span.most - (uint64) span.least;
	uint64 parts =
		Min((uint64) Min((span.rows + cutter->batch_rows - 1) / cutter->batch_rows,
						 depth == 0 ? MAX_SEGMENTS : MAX_CUTS),
			width);
	bool is_dense = width / 2 <= (uint64) span.rows;
	Bound *lower = integer_bound(span.least);

	if (parts < (depth == 0 ? 2 : 3) || depth > MAX_DEPTH)
	{
		cutter->rows_below += span.rows;
		return;
	}
	for (uint64 i = 1; i <= parts; i++)
	{
		int64 next =
			(int64) ((uint64) span.least + width / parts * i + Min(i, width % parts));
		Bound *upper = i < parts				   ? integer_bound(next) :
					   span.most < cutter->highest ? integer_bound(span.most + 1) :
													 NULL;
		int64 before = cutter->rows_below;

		if (is_dense)
			cutter->rows_below += span.rows / (int64) parts;
		else
			cut_span(cutter, measure(cutter, lower, upper), depth + 1);
		if (i < parts && cutter->rows_below > before)
			add_bound(cutter, upper);
		lower = upper;
	}
}

static List *
cut_integers(Splitter *splitter, const Key *key, Range whole, const List *given)
{
	Cutter cutter = {key, whole};
	Span span = measure(&cutter, NULL, NULL);
	int64 row_bytes =
		(int64) GUESSED_COLUMN_BYTES * (splitter->mapping->foreign->rd_att->natts + 2);
	const Bound *lower = NULL;
	int64 segments;

	split_set_size(splitter, span.rows * row_bytes);
	segments =
		given ? 1 : split_segment_count(splitter, splitter->bytes, (double) span.rows);
	cutter.total_rows = Max(span.rows, 1);
	cutter.highest = span.most;
	cutter.batch_rows = Max(
		Min(splitter->batch_bytes / row_bytes, (span.rows + segments - 1) / segments), 1);
	foreach_ptr (Bound, upper, given)
	{
		cut_span(&cutter, measure(&cutter, lower, upper), 0);
		add_bound(&cutter, upper);
		lower = upper;
	}
	cut_span(&cutter, given ? measure(&cutter, lower, NULL) : span, 0);
	return key_segments(splitter, key, &whole, cutter.bounds, 0, segments);
}

static bool
rises_here(const Key *key, const Bound *lower, const Bound *upper)
{
	List *sides[2] = {NIL, NIL};
	Scope scope = scope_enter_portable();
	bool rises;

	for (int i = 0; i < list_length(key->columns); i++)
	{
		sides[0] = lappend(
			sides[0], key_literal(list_nth(key->columns, i), list_nth(lower->values, i)));
		sides[1] = lappend(
			sides[1], key_literal(list_nth(key->columns, i), list_nth(upper->values, i)));
	}
	rises = row_bool(linitial(sql_select(psprintf("SELECT (%s) < (%s) AS rises",
												  names_join(sides[0], ", "),
												  names_join(sides[1], ", ")))),
					 "rises");
	scope_leave(scope);
	return rises;
}

/*
 * Text sorts in the source's collation, which we cannot ask about, and MySQL takes
 * "infinity" for the least of dates.  But if two bounds are the wrong way round, the
 * rows between them would be loaded twice, and those the source can count.
 */
static void
check_order(const Key *key, Range whole, const List *bounds, bool pushed_down)
{
	bool collated = false;

	foreach_ptr (KeyColumn, column, key->columns)
		collated |= type_is_collatable(column->local_type);

	for (int i = 1; i < list_length(bounds); i++)
	{
		const Bound *lower = list_nth(bounds, i - 1);
		const Bound *upper = list_nth(bounds, i);
		Range overlap = range_restrict(whole, key_range_condition(key, upper, lower));
		bool rises = collated && pushed_down ?
						 strcmp(names_join(lower->values, "\n"),
								names_join(upper->values, "\n")) != 0 :
						 rises_here(key, lower, upper);

		if (!rises || (pushed_down && fdw_count(&overlap) > 0))
			key_report_disorder(upper);
	}
}

static List *
cut_by_key(Splitter *splitter, const List *attnums, Range whole)
{
	Key *key = make_key(splitter, attnums);
	Oid type = ((KeyColumn *) linitial(key->columns))->local_type;
	List *given = key_given_bounds(splitter, key);
	const Bound *probe = given ? linitial(given) : integer_bound(0);
	bool is_integer = type == INT2OID || type == INT4OID || type == INT8OID;
	Range range;
	bool pushed_down;

	if (given == NIL)
		key->columns = list_truncate(key->columns, 1);
	if (given == NIL && !is_integer)
	{
		splitter->reason =
			"bounds can be found only for an integer key; give \"boundaries\"";
		return NIL;
	}

	range = range_restrict(whole, key_range_condition(key, probe, NULL));
	pushed_down = fdw_pushes_down(&range);
	check_order(key, whole, given, pushed_down);
	if (!pushed_down)
	{
		splitter->reason = "its wrapper does not push ranges down";
		return NIL;
	}

	splitter->reason = "its wrapper pushes ranges down";
	if (is_integer && list_length(key->columns) == 1)
		return cut_integers(splitter, key, whole, given);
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
