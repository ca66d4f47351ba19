/*
 * range.c
 *		A part of a source table, as one bounded query reads it.
 */
#include "postgres.h"

#include "source/range.h"

/* Either may be NULL, and neither may have an OR outside parentheses. */
const char *
condition_and(const char *left, const char *right)
{
	if (left == NULL || right == NULL)
		return left ? left : right;
	return psprintf("%s AND %s", left, right);
}

Range
range_restrict(Range range, const char *condition)
{
	range.condition = condition_and(range.condition, condition);
	return range;
}

const char *
range_predicate(const Range *range)
{
	const char *pages = NULL;

	if (range_has_pages(range))
	{
		pages = psprintf("ctid >= '(" INT64_FORMAT ",0)'", range->first_page);
		if (!range->open_ended)
			pages =
				psprintf("%s AND ctid < '(" INT64_FORMAT ",0)'", pages, range->end_page);
	}
	pages = condition_and(pages, range->condition);
	return pages ? pages : "true";
}

/* "limit" is -1 for none. */
char *
range_select(const Range *range, const char *columns, int64 limit)
{
	return psprintf("SELECT %s FROM %s WHERE %s%s", columns, range->relation,
					range_predicate(range),
					limit < 0 ? "" : psprintf(" LIMIT " INT64_FORMAT, limit));
}
