/*
 * key_range.c
 *		From the bounds of a key to conditions that cover each row exactly once.
 *
 * Ranges include their lower bound and are open at both ends of the table.  A row
 * with NULL in any key column is in none of them, but in a batch of its own at the
 * end.  Values are text, and only the source ever compares them.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/typcache.h"

#include "compat.h"
#include "plan/split.h"
#include "util/names.h"
#include "util/sql.h"

/*
 * A batch this many times too large is cut by pages as well.  That reads the whole
 * table, which beats an index only for a good share of the rows.
 */
#define LOPSIDED 2
#define LEAST_LOPSIDED_SHARE 0.05

/* The foreign table's columns that "split_columns" names. */
List *
key_attnums(const Splitter *splitter)
{
	List *attnums = NIL;

	foreach_ptr (char, name, splitter->options->split_columns)
	{
		int attnum =
			mapping_find_column(splitter->mapping->foreign, name, "split_columns");

		if (list_member_int(attnums, attnum))
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("column \"%s\" is in \"split_columns\" twice", name),
					errhint("Name each column once."));
		attnums = lappend_int(attnums, attnum);
	}
	return attnums;
}

void
key_check_ordered(const KeyColumn *column, const char *name)
{
	if (!OidIsValid(lookup_type_cache(column->local_type, TYPECACHE_LT_OPR)->lt_opr))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("cannot split on column \"%s\": type %s has no order", name,
					   column->type_sql),
				errhint("Choose other \"split_columns\"."));
}

static void
name_boundary(void *value)
{
	errcontext("boundary \"%s\"", (char *) value);
}

/* Read a value as the caller's session would, and write it for any server. */
static char *
normalize(char *value, Oid type)
{
	ErrorContextCallback callback = {error_context_stack, name_boundary, value};
	Oid function, parameter;
	bool varlena;
	Datum datum;
	Scope scope;

	getTypeInputInfo(type, &function, &parameter);
	error_context_stack = &callback;
	datum = OidInputFunctionCall(function, value, parameter, -1);
	error_context_stack = callback.previous;

	getTypeOutputInfo(type, &function, &varlena);
	scope = scope_enter_portable();
	scope_set("lc_monetary", "C");
	value = OidOutputFunctionCall(function, datum);
	scope_leave(scope);
	return value;
}

List *
key_given_bounds(const Splitter *splitter, const Key *key)
{
	List *bounds = NIL;

	foreach_ptr (List, values, splitter->options->boundaries)
	{
		Bound *bound = palloc0(sizeof(Bound));
		ListCell *value, *column;

		if (list_length(values) != list_length(key->columns))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("boundary {%s} has %d values for %d split columns",
						   names_join(values, ","), list_length(values),
						   list_length(key->columns)),
					errhint("For several columns, give an inner array per bound: "
							"'{{10,30},{20,20}}'."));
		forboth (value, values, column, key->columns)
			bound->values = lappend(
				bound->values,
				normalize(lfirst(value), ((KeyColumn *) lfirst(column))->local_type));
		bound->is_given = true;
		bounds = lappend(bounds, bound);
	}
	return bounds;
}

void
key_report_disorder(const Bound *bound)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("boundary {%s} is repeated or out of order",
				   names_join(bound->values, ",")),
			errhint("Boundaries must rise, in the source's own order."));
}

char *
key_literal(const KeyColumn *column, const char *value)
{
	return psprintf("%s::%s", quote_literal_cstr(value), column->type_sql);
}

static char *
compare_column(const Key *key, int index, const char *sign, const Bound *bound)
{
	const KeyColumn *column = list_nth(key->columns, index);

	if (column->operator_schema != NULL)
		sign = psprintf("OPERATOR(%s.%s)", column->operator_schema, sign);
	return psprintf("%s %s %s", column->sql, sign,
					key_literal(column, list_nth(bound->values, index)));
}

/* The columns from "first" on are at or above the bound, or else below it. */
static char *
compare_key(const Key *key, int first, bool at_or_above, const Bound *bound)
{
	int last = list_length(key->columns) - 1;
	List *columns = NIL;
	List *literals = NIL;

	if (first == last)
		return compare_column(key, last, at_or_above ? ">=" : "<", bound);
	if (!key->compares_rows)
		return psprintf("%s AND (%s OR %s)",
						compare_column(key, first, at_or_above ? ">=" : "<=", bound),
						compare_column(key, first, at_or_above ? ">" : "<", bound),
						compare_key(key, first + 1, at_or_above, bound));

	for (int i = first; i <= last; i++)
	{
		const KeyColumn *column = list_nth(key->columns, i);

		columns = lappend(columns, column->sql);
		literals = lappend(literals, key_literal(column, list_nth(bound->values, i)));
	}
	return psprintf("(%s) %s (%s)", names_join(columns, ", "), at_or_above ? ">=" : "<",
					names_join(literals, ", "));
}

/* NULL if no column can be NULL. */
const char *
key_null_condition(const Key *key, bool is_null)
{
	List *tests = NIL;

	foreach_ptr (KeyColumn, column, key->columns)
		if (column->null_sql != NULL)
			tests = lappend(tests, psprintf("%s IS %s", column->null_sql,
											is_null ? "NULL" : "NOT NULL"));
	if (tests == NIL)
		return NULL;
	return is_null ? psprintf("(%s)", names_join(tests, " OR ")) :
					 names_join(tests, " AND ");
}

/* Either bound may be NULL for none; so may the result. */
const char *
key_range_condition(const Key *key, const Bound *lower, const Bound *upper)
{
	const char *condition = NULL;
	int first = 0;

	/* An index scan stops early only at a comparison that leads with what differs. */
	while (lower && upper && first < list_length(key->columns) - 1 &&
		   strcmp(list_nth(lower->values, first), list_nth(upper->values, first)) == 0)
		condition = condition_and(condition, compare_column(key, first++, "=", lower));

	if (lower != NULL)
		condition = condition_and(condition, compare_key(key, first, true, lower));
	if (upper != NULL)
		condition = condition_and(condition, compare_key(key, first, false, upper));
	if (list_length(key->columns) > 1 || condition == NULL)
		condition = condition_and(condition, key_null_condition(key, false));
	return condition;
}

static List *
batches_where(const Splitter *splitter, const Key *key, const Range *whole,
			  const char *condition, double share)
{
	int64 bytes = (int64) (share * (double) splitter->bytes);

	if (bytes > LOPSIDED * splitter->batch_bytes &&
		(share >= LEAST_LOPSIDED_SHARE || !key->is_indexed) &&
		split_can_use_pages(splitter))
		return split_by_pages_where(splitter, condition, share);
	return list_make1(split_batch(range_restrict(*whole, condition), bytes));
}

/* Which of "count" equal shares of the rows a bound falls into. */
static int64
segment_at(const Bound *bound, int64 count)
{
	return bound ? Min((int64) (bound->share * (double) count + 1e-9), count - 1) : 0;
}

/*
 * A batch between each two bounds.  Segments end at the user's bounds if there are
 * any, and otherwise after equal shares of the rows.
 */
List *
key_segments(const Splitter *splitter, const Key *key, const Range *whole,
			 const List *bounds, double null_share, int64 segment_count)
{
	const char *nulls = key_null_condition(key, true);
	int count = list_length(bounds) + 1;
	const Bound *start = NULL;
	const Bound *lower = NULL;
	List *segments = NIL;
	List *batches = NIL;

	for (int i = 0; i < count; i++)
	{
		const Bound *upper = i < count - 1 ? list_nth(bounds, i) : NULL;
		double share = (upper ? upper->share : 1) - (lower ? lower->share : 0);

		batches =
			list_concat(batches, batches_where(splitter, key, whole,
											   key_range_condition(key, lower, upper),
											   share * (1 - null_share)));
		lower = upper;
		if (upper == NULL || upper->is_given ||
			segment_at(upper, segment_count) > segment_at(start, segment_count))
		{
			segments = lappend(
				segments, split_segment(key_range_condition(key, start, upper), batches));
			start = upper;
			batches = NIL;
		}
	}

	if (nulls != NULL)
	{
		Segment *last = llast(segments);

		last->predicate = psprintf("%s OR %s", last->predicate, nulls);
		last->batches = list_concat(
			last->batches, batches_where(splitter, key, whole, nulls, null_share));
	}
	return segments;
}
