/*
 * apply.c
 *		Running a mode's statement over part of a work table, and finding bad rows.
 *
 * A statement that fails over bad data is run again on each half of its rows,
 * down to single ones.  Rows are addressed by position, page * SLOTS + offset.
 */
#include "postgres.h"

#include <limits.h>

#include "access/table.h"
#include "commands/trigger.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "compat.h"
#include "target/apply.h"
#include "util/fault.h"
#include "util/progress.h"
#include "util/sql.h"

#define SLOTS pg_nextpower2_32(MaxHeapTuplesPerPage + 1)

/* Where bad rows are expected, one of them undoes at most this many pages' work. */
#define TOLERANT_PAGES 32

typedef struct Run
{
	Portion *portion;
	int64 first;
	int64 end;
	int eflags;
	ApplyCounts counts;
	ErrorData *error; /* of a single row that has to wait for others */
} Run;

typedef struct Search
{
	BadRowSink *sink;
	bool rows_interlock; /* a row may refer to one that comes later */
	List *waiting;
} Search;

static Run
run_over(Portion *portion, int64 first_page, int64 end_page)
{
	return (Run){portion, first_page * SLOTS, end_page * SLOTS};
}

static ApplyCounts
counts_of(const QueryDesc *query)
{
	const ModifyTableState *modify = (const ModifyTableState *) query->planstate;
	int64 rows = (int64) query->estate->es_processed;

	if (query->operation == CMD_MERGE)
		return (ApplyCounts){(int64) modify->mt_merge_inserted,
							 (int64) modify->mt_merge_updated,
							 (int64) modify->mt_merge_deleted};
	return (ApplyCounts){query->operation == CMD_INSERT ? rows : 0,
						 query->operation == CMD_UPDATE ? rows : 0,
						 query->operation == CMD_DELETE ? rows : 0};
}

static void
execute_run(void *argument)
{
	Run *run = argument;
	MemoryContext context = AllocSetContextCreate(CurTransactionContext, "bulkload apply",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	char *sql = statement_text(
		run->portion->statement,
		psprintf("SELECT * FROM %s WHERE ctid OPERATOR(pg_catalog.>=) '(%u,%u)'"
				 " AND ctid OPERATOR(pg_catalog.<) '(%u,%u)'",
				 relation_name(run->portion->work), (uint32) (run->first / SLOTS),
				 (uint32) (run->first % SLOTS), (uint32) (run->end / SLOTS),
				 (uint32) (run->end % SLOTS)));
	QueryDesc *query;

	progress_statement(sql);
	query =
		sql_begin(sql_plan(sql_analyze(sql, NULL, 0), sql), sql, NULL, 0, run->eflags);
	ExecutorRun(query, ForwardScanDirection, 0);
	run->counts = counts_of(query);
	sql_end(query);

	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
	progress_beat();
}

static void
book(const Run *run)
{
	run->portion->counts.inserted += run->counts.inserted;
	run->portion->counts.updated += run->counts.updated;
	run->portion->counts.deleted += run->counts.deleted;
}

/* Returns the error if the rows are to blame for it, and raises any other. */
static ErrorData *
try_run(Run *run)
{
	ErrorData *error = attempt_call(execute_run, run);

	if (error == NULL)
		book(run);
	else if (!fault_blames_row(error))
		ReThrowError(error);
	return error;
}

static void
report_row(const Search *search, const Run *run)
{
	Relation work = table_open(run->portion->work, AccessShareLock);
	ItemPointerData tid;

	ItemPointerSet(&tid, run->first / SLOTS, run->first % SLOTS);
	bad_row_report(search->sink, work, &tid, run->error);
	table_close(work, NoLock);
}

/* An error that a statement raises even without rows is none of theirs. */
static void
check_error_needs_rows(const Run *failed)
{
	Run empty = {failed->portion, 0, 0};
	Attempt attempt = attempt_begin();

	execute_run(&empty);
	attempt_undo(attempt);
}

static void
search_run(Search *search, Run run)
{
	if ((run.error = try_run(&run)) == NULL)
		return;

	if (run.end - run.first > 1)
	{
		int64 middle = run.first + (run.end - run.first) / 2;

		FreeErrorData(run.error);
		search_run(search, (Run){run.portion, run.first, middle});
		search_run(search, (Run){run.portion, middle, run.end});
		return;
	}

	/* Another session may just have inserted the key, which then needs an update. */
	if (run.portion->statement->verb == VERB_UPSERT &&
		run.error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION &&
		(run.error = try_run(&run)) == NULL)
		return;

	check_error_needs_rows(&run);
	if (search->rows_interlock && run.error->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION)
		search->waiting =
			lappend(search->waiting, memcpy(palloc(sizeof(Run)), &run, sizeof(Run)));
	else
		report_row(search, &run);
}

static void
search_portion(Search *search, Portion *portion)
{
	int64 step = search->sink->tolerant ? TOLERANT_PAGES : portion->end_page;

	for (int64 page = portion->first_page; page < portion->end_page; page += step)
		search_run(search, run_over(portion, page, Min(page + step, portion->end_page)));
}

/* Retry rows for as long as some get in.  Each pass reverses, to serve chains either way.
 */
static void
settle_waiting(Search *search)
{
	for (int before = INT_MAX; list_length(search->waiting) < before;)
	{
		List *waiting = search->waiting;

		before = list_length(waiting);
		search->waiting = NIL;
		for (int i = before - 1; i >= 0; i--)
		{
			Run *run = list_nth(waiting, i);

			if ((run->error = try_run(run)) != NULL)
				search->waiting = lappend(search->waiting, run);
		}
	}
	foreach_ptr (Run, run, search->waiting)
		report_row(search, run);
}

/* SET CONSTRAINTS ALL IMMEDIATE: at commit, no row could be blamed. */
void
apply_check_constraints_at_once(void)
{
	AfterTriggerSetState(makeNode(ConstraintsSetStmt));
}

void
apply_batch(Portion *portion, BadRowSink *sink)
{
	Search search = {sink};

	if (sink->tolerant)
		apply_check_constraints_at_once();
	search_portion(&search, portion);
}

/* As one statement: AFTER triggers, and so foreign keys, wait until all have run. */
static void
execute_together(void *argument)
{
	List *runs = argument;
	EState *estate;

	if (list_length(runs) == 1)
	{
		execute_run(linitial(runs));
		return;
	}

	AfterTriggerBeginQuery();
	foreach_ptr (Run, run, runs)
	{
		run->eflags = EXEC_FLAG_SKIP_TRIGGERS;
		execute_run(run);
	}
	estate = CreateExecutorState();
	AfterTriggerEndQuery(estate);
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	FreeExecutorState(estate);
}

/* Apply whole tables that cannot be taken in batches, or one by one. */
void
apply_together(const List *portions, BadRowSink *sink)
{
	Search search = {sink, true};
	List *runs = NIL;
	ErrorData *error;

	foreach_ptr (Portion, portion, portions)
	{
		Run *run = palloc(sizeof(Run));

		*run = run_over(portion, portion->first_page, portion->end_page);
		runs = lappend(runs, run);
	}
	if (sink->tolerant)
		apply_check_constraints_at_once();

	error = attempt_call(execute_together, runs);
	if (error == NULL)
	{
		foreach_ptr (Run, run, runs)
			book(run);
		return;
	}
	if (!sink->tolerant || !fault_blames_row(error))
		ReThrowError(error);

	/* A part of the source would pass for all of it, and the rest would be deleted. */
	foreach_ptr (Portion, portion, portions)
		if (statement_spans_source(portion->statement))
			ReThrowError(error);

	foreach_ptr (Portion, portion, portions)
		search_portion(&search, portion);
	settle_waiting(&search);
}
