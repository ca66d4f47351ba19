/*
 * apply.c
 *		Running a mode's statement over part of a work table.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "compat.h"
#include "target/apply.h"
#include "util/fault.h"
#include "util/progress.h"
#include "util/sql.h"

typedef struct Run
{
	Portion *portion;
	RowSpan span;
	ApplyCounts counts;
} Run;

/* With "by_tids", only those of the span's rows that are in $1. */
static char *
span_statement(const Portion *portion, RowSpan span, bool by_tids)
{
	StringInfoData rows;
	const char *separator = " AND ctid OPERATOR(pg_catalog.<>) ALL ('{";

	initStringInfo(&rows);
	appendStringInfo(&rows, "SELECT * FROM %s WHERE ", relation_name(portion->work));
	if (by_tids)
		appendStringInfoString(&rows, "ctid OPERATOR(pg_catalog.=) ANY ($1)");
	else
		appendStringInfo(
			&rows,
			"ctid OPERATOR(pg_catalog.>=) '%s' AND ctid OPERATOR(pg_catalog.<) '%s'",
			row_position_text(span.first), row_position_text(span.end));
	foreach_ptr (BadRow, bad, portion->left_out)
		if (bad->position >= span.first && bad->position < span.end)
		{
			appendStringInfo(&rows, "%s\"%s\"", separator,
							 row_position_text(bad->position));
			separator = ",";
		}
	if (separator[0] == ',')
		appendStringInfoString(&rows, "}')");
	return statement_text(portion->statement, rows.data);
}

/* Would the plan read a whole table once for every row of a join? */
static bool
rescans_table(const Plan *plan, bool repeated)
{
	if (plan == NULL)
		return false;
	switch (nodeTag(plan))
	{
		case T_SeqScan:
			return repeated;
		case T_IndexScan:
			return repeated && ((const IndexScan *) plan)->indexqual == NIL;
		case T_IndexOnlyScan:
			return repeated && ((const IndexOnlyScan *) plan)->indexqual == NIL;
		case T_TidRangeScan:
		case T_TidScan:
			return repeated;
		case T_SubqueryScan:
			return rescans_table(((const SubqueryScan *) plan)->subplan, repeated);
		case T_Append:
			foreach_ptr (Plan, child, ((const Append *) plan)->appendplans)
				if (rescans_table(child, repeated))
					return true;
			return false;
		default:
			return rescans_table(plan->lefttree, repeated) ||
				   rescans_table(plan->righttree, repeated || IsA(plan, NestLoop));
	}
}

static PlannedStmt *
plan_without(const char *sql, const char *const *methods, int count)
{
	int level = NewGUCNestLevel();
	PlannedStmt *plan;

	/* Compiling never pays here, and the cost of a disabled method would set it off. */
	scope_set("jit", "off");
	for (int i = 0; i < count; i++)
		scope_set(methods[i], "off");
	plan = sql_plan(sql_analyze(sql, SQL_ARGS({TIDARRAYOID})), sql);
	AtEOXact_GUC(false, level);
	return plan;
}

/*
 * Where its statistics call the target tiny, the planner would scan it for each row,
 * while this very statement makes it grow.
 */
static PlannedStmt *
plan_statement(const char *sql)
{
	static const char *const methods[] = {"enable_seqscan", "enable_indexscan",
										  "enable_nestloop"};

	for (int count = 0;; count++)
	{
		PlannedStmt *plan = plan_without(sql, methods, count);

		if (count == lengthof(methods) || !rescans_table(plan->planTree, false))
			return plan;
	}
}

/*
 * Can a batch find its rows in the target without reading all of it?  Of all scans,
 * only one by bitmap has to have a condition.
 */
bool
apply_can_use_index(const Portion *portion)
{
	static const char *const methods[] = {"enable_seqscan", "enable_indexscan",
										  "enable_hashjoin", "enable_mergejoin",
										  "enable_material"};
	char *sql = span_statement(portion, (RowSpan){1, 2}, false);

	return !rescans_table(plan_without(sql, methods, lengthof(methods))->planTree, false);
}

static ApplyCounts
counts_of(const QueryDesc *query)
{
	const ModifyTableState *modify = (const ModifyTableState *) query->planstate;
	int64 rows = (int64) query->estate->es_processed;

	/* mt_merge_inserted also counts the rows that a trigger has skipped. */
	if (query->operation == CMD_MERGE)
	{
		int64 updated = (int64) modify->mt_merge_updated;
		int64 deleted = (int64) modify->mt_merge_deleted;

		return (ApplyCounts){Max(rows - updated - deleted, 0), updated, deleted};
	}
	return (ApplyCounts){query->operation == CMD_INSERT ? rows : 0,
						 query->operation == CMD_UPDATE ? rows : 0,
						 query->operation == CMD_DELETE ? rows : 0};
}

static ApplyCounts
run_statement(const Portion *portion, RowSpan span, int eflags)
{
	SqlArg tids = {TIDARRAYOID};
	ApplyCounts counts;
	QueryDesc *query;
	char *sql;

	tids.isnull = !changed_rows(portion, span, &tids.value);
	sql = span_statement(portion, span, !tids.isnull);
	progress_statement(sql);
	query = sql_begin(plan_statement(sql), sql, &tids, 1, eflags);
	ExecutorRun(query, ForwardScanDirection, 0);
	counts = counts_of(query);
	sql_end(query);
	return counts;
}

/* An extension, such as TimescaleDB, may send the rows elsewhere by a plan of its own. */
static bool
has_plain_plan(const Portion *portion)
{
	return IsA(plan_statement(span_statement(portion, NO_ROWS, false))->planTree,
			   ModifyTable);
}

/* With EXEC_FLAG_SKIP_TRIGGERS, AFTER triggers are only queued, at the caller's level. */
ApplyCounts
apply_span(const Portion *portion, RowSpan span, int eflags)
{
	MemoryContext context = AllocSetContextCreate(CurTransactionContext, "bulkload apply",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(context);
	AttrMap *map = row_span_pages(span) > 0 ? bulk_append_map(portion) : NULL;
	bool in_bulk = map != NULL && has_plain_plan(portion);

	/* Even without rows, the statement checks the privileges. */
	ApplyCounts counts = run_statement(portion, in_bulk ? NO_ROWS : span, eflags);

	if (in_bulk)
		counts.inserted = bulk_append(portion, map, span);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(context);
	progress_beat();
	return counts;
}

/*
 * Like attempt_call().  Another session may insert a key that an upsert has not
 * found; the next try finds it, and so goes on as long as the key is a new one.
 */
ErrorData *
apply_attempt(Verb verb, void (*function)(void *), void *argument)
{
	ErrorData *error = attempt_call(function, argument);

	while (verb == VERB_UPSERT && error != NULL &&
		   error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION)
	{
		const char *key = error->detail;

		error = attempt_call(function, argument);
		if (error != NULL && (!key || !error->detail || strcmp(key, error->detail) == 0))
			break;
	}
	return error;
}

/* Deferred constraints are checked here, since at commit no row could be blamed. */
static void
execute_run(void *argument)
{
	Run *run = argument;

	run->counts = apply_span(run->portion, run->span, 0);
	AfterTriggerFireDeferred();
}

static ErrorData *
try_span(void *argument, RowSpan span)
{
	Portion *portion = argument;
	Run run = {portion, span};
	ErrorData *error = span.end - span.first > 1 ?
						   attempt_call(execute_run, &run) :
						   apply_attempt(portion->statement->verb, execute_run, &run);

	if (error == NULL)
	{
		portion->counts.inserted += run.counts.inserted;
		portion->counts.updated += run.counts.updated;
		portion->counts.deleted += run.counts.deleted;
	}
	return error;
}

/* For rows that do not depend on each other. */
void
apply_batch(Portion *portion, BadRowSink *sink)
{
	(void) bad_row_search(sink, portion->work, portion->span, try_span, portion);
}

/* SET CONSTRAINTS ALL IMMEDIATE */
void
apply_check_constraints_at_once(void)
{
	AfterTriggerSetState(makeNode(ConstraintsSetStmt));
}
