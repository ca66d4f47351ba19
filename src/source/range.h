/*
 * range.h
 *		A part of a source table, as one bounded query reads it.
 */
#ifndef BULKLOAD_RANGE_H
#define BULKLOAD_RANGE_H

typedef struct Range
{
	const char *relation;  /* a FROM item */
	const char *condition; /* or NULL */
	int64 first_page;	   /* -1 for all pages */
	int64 end_page;		   /* exclusive */
	bool open_ended;	   /* read on past end_page, where the table may have grown */
} Range;

#define range_of(from, where) ((Range){(from), (where), -1, -1, false})
#define range_has_pages(range) ((range)->first_page >= 0)

/* A FROM item for one relation without its children, and back. */
#define from_only(name) psprintf("ONLY %s", name)
#define range_table_name(range) ((range)->relation + strlen("ONLY "))

extern const char *condition_and(const char *left, const char *right);
extern Range range_restrict(Range range, const char *condition);
extern const char *range_predicate(const Range *range);
extern char *range_select(const Range *range, const char *columns, int64 limit);

#endif
