/*
 * apply_together.c
 *		Applying whole tables as one statement, and finding the bad rows among them.
 *
 * These rows may need each other: they refer to one another, exchange unique values,
 * or are counted by a statement's trigger.  So the search keeps nothing.  It only
 * learns which rows to leave out, and then the one statement runs again.
 *
 * It has two passes, each of which halves the rows down to single ones.  The first
 * fires no AFTER trigger, and so checks no foreign key or deferrable constraint; it
 * finds the rows that cannot be stored after those before them.  The second tries a
 * half in full while all other rows are in place, stored with their AFTER triggers
 * queued and never fired.  Leaving rows out can orphan others, so this repeats.
 *
 * Here the positions of all the portions form one sequence.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/apply.h"
#include "target/replica.h"
#include "util/fault.h"

typedef struct Search
{
	const List *portions;
	RowSpan all;
	RowSpan trial;
	bool fires;		 /* this is the second pass */
	int64 tolerated; /* more than this many need not be found */
	int64 found;
} Search;

/* The rows of "span" that belong to a portion, as its own positions. */
static RowSpan
share_of(const Search *search, const Portion *portion, RowSpan span)
{
	int64 start = 0;

	foreach_ptr (Portion, earlier, search->portions)
	{
		if (earlier == portion)
			break;
		start += earlier->span.end;
	}
	return (RowSpan){Max(span.first - start, 0),
					 Min(span.end - start, portion->span.end)};
}

/* Opens a level for AFTER triggers, which fire_triggers() or a rollback closes. */
static void
store_rows(const Search *search, RowSpan span)
{
	AfterTriggerBeginQuery();
	foreach_ptr (Portion, portion, search->portions)
	{
		RowSpan share = share_of(search, portion, span);

		/* Statement-level triggers fire even without rows. */
		if (share.first >= share.end)
			share = NO_ROWS;
		portion->counts = apply_span(portion, share, EXEC_FLAG_SKIP_TRIGGERS);
	}
}

static void
fire_triggers(void)
{
	PushActiveSnapshot(GetTransactionSnapshot());
	replica_fire_after_triggers();
	PopActiveSnapshot();
	apply_check_constraints_at_once();
}

static void
execute_all(void *argument)
{
	const Search *search = argument;

	store_rows(search, search->all);
	fire_triggers();
}

static void
execute_trial(void *argument)
{
	const Search *search = argument;

	store_rows(search, search->trial);
	if (search->fires)
		fire_triggers();
}

static ErrorData *
try_span(Search *search, RowSpan span)
{
	search->trial = span;
	return bad_row_error(attempt_dry_run(execute_trial, search));
}

static void
leave_out(Search *search, RowSpan row, ErrorData *error)
{
	foreach_ptr (Portion, portion, search->portions)
	{
		RowSpan share = share_of(search, portion, row);

		if (share.first < share.end)
		{
			BadRow *bad = palloc(sizeof(BadRow));

			*bad = (BadRow){share.first, error};
			portion->left_out = lappend(portion->left_out, bad);
		}
	}
	search->found++;
}

static void search_span(Search *search, RowSpan span);

static void
search_beside(Search *search, RowSpan span, RowSpan others)
{
	Attempt attempt;

	if (search->found > search->tolerated)
		return;
	attempt = attempt_begin();
	store_rows(search, others);
	search_span(search, span);
	attempt_undo(attempt);
}

static void
search_span(Search *search, RowSpan span)
{
	ErrorData *error = try_span(search, span);
	RowSpan early = {span.first, span.first + (span.end - span.first) / 2};
	RowSpan late = {early.end, span.end};

	if (error == NULL)
		return;
	if (span.end - span.first == 1)
	{
		leave_out(search, span, error);
		return;
	}
	FreeErrorData(error);

	/* Of two rows that conflict, the earlier is to stay; else the first is named. */
	if (search->fires && search->tolerated > 0)
	{
		search_beside(search, late, early);
		search_beside(search, early, late);
		return;
	}
	if (search->fires)
		search_beside(search, early, late);
	else
		search_span(search, early);
	search_beside(search, late, early);
}

/* Returns whether it has found any more bad rows. */
static bool
search_again(Search *search)
{
	int64 before = search->found;

	/* A part of the source would pass for all of it. */
	foreach_ptr (Portion, portion, search->portions)
		if (statement_spans_source(portion->statement))
			return false;

	/* An error that comes even without rows is none of theirs. */
	search->fires = true;
	if (try_span(search, NO_ROWS) != NULL)
		return false;

	search->fires = false;
	search_span(search, search->all);
	search->fires = true;
	if (search->found == before)
		search_span(search, search->all);
	return search->found > before;
}

/* Each portion is a whole table.  The sink refuses more than "tolerated" rows in all. */
void
apply_together(const List *portions, BadRowSink *sink, int64 tolerated)
{
	Verb verb = ((Portion *) linitial(portions))->statement->verb;
	Search search = {.portions = portions, .tolerated = tolerated};
	ErrorData *error;

	foreach_ptr (Portion, portion, portions)
		search.all.end += portion->span.end;

	while (search.found <= tolerated &&
		   (error = bad_row_error(apply_attempt(verb, execute_all, &search))) != NULL)
		if (!search_again(&search))
			ReThrowError(error);

	foreach_ptr (Portion, portion, portions)
		foreach_ptr (BadRow, bad, portion->left_out)
			bad_row_report_at(sink, portion->work, bad);
	if (search.found > tolerated)
		elog(ERROR, "more bad rows were set aside than are tolerated");
}
