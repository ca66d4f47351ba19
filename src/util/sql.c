/*
 * sql.c
 *		Running SQL on this server.
 *
 * Statements on our own tables and utility commands go through SPI.  Queries on
 * users' tables drive the executor themselves, so that they can stream rows,
 * change role between the stages, and be seen to work (see progress.c).
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "executor/spi.h"
#include "executor/tstoreReceiver.h"
#include "parser/parser.h"
#include "tcop/tcopprot.h"
#include "utils/array.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "util/sql.h"

typedef struct KeptPlan
{
	const char *sql;
	SPIPlanPtr plan;
} KeptPlan;

SqlArg
arg_ints(const List *values)
{
	ArrayBuildState *array = initArrayResult(INT4OID, CurrentMemoryContext, false);
	ListCell *cell;

	foreach (cell, values)
		accumArrayResult(array, Int32GetDatum(lfirst_int(cell)), false, INT4OID,
						 CurrentMemoryContext);
	return (SqlArg){INT4ARRAYOID, makeArrayResult(array, CurrentMemoryContext), false};
}

static Oid *
argument_types(const SqlArg *args, int nargs)
{
	Oid *types = palloc(sizeof(Oid) * nargs);

	for (int i = 0; i < nargs; i++)
		types[i] = args[i].type;
	return types;
}

static ParamListInfo
argument_values(const SqlArg *args, int nargs)
{
	/* Citus crashes on an empty list. */
	ParamListInfo params = nargs > 0 ? makeParamList(nargs) : NULL;

	for (int i = 0; i < nargs; i++)
		params->params[i] = (ParamExternData){.value = args[i].value,
											  .isnull = args[i].isnull,
											  .pflags = PARAM_FLAG_CONST,
											  .ptype = args[i].type};
	return params;
}

static SPIPlanPtr
kept_plan(const char *sql, const SqlArg *args, int nargs)
{
	static HTAB *plans;
	KeptPlan *kept;

	if (plans == NULL)
	{
		HASHCTL shape = {.keysize = sizeof(char *), .entrysize = sizeof(KeptPlan)};

		plans = hash_create("bulkload plans", 64, &shape, HASH_ELEM | HASH_BLOBS);
	}

	kept = hash_search(plans, &sql, HASH_FIND, NULL);
	if (kept == NULL)
	{
		SPIPlanPtr plan = SPI_prepare_cursor(sql, nargs, argument_types(args, nargs),
											 CURSOR_OPT_GENERIC_PLAN);

		if (plan == NULL || SPI_keepplan(plan) != 0)
			elog(ERROR, "could not prepare \"%s\"", sql);
		kept = hash_search(plans, &sql, HASH_ENTER, NULL);
		kept->plan = plan;
	}
	return kept->plan;
}

/* Run a string constant, whose plan is kept under its address; returns its Rows. */
List *
sql_run_kept(const char *sql, const SqlArg *args, int nargs)
{
	MemoryContext context = CurrentMemoryContext;
	List *rows = NIL;

	SPI_connect();
	if (SPI_execute_plan_with_paramlist(kept_plan(sql, args, nargs),
										argument_values(args, nargs), false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	if (SPI_tuptable != NULL && SPI_processed > 0)
	{
		TupleDesc desc;

		MemoryContextSwitchTo(context);
		desc = CreateTupleDescCopy(SPI_tuptable->tupdesc);
		for (uint64 i = 0; i < SPI_processed; i++)
			rows = lappend(rows, row_make(desc, heap_copytuple(SPI_tuptable->vals[i])));
	}
	SPI_finish();
	return rows;
}

/* Run a statement that returns nothing, as the current role. */
void
sql_command(const char *sql)
{
	SPI_connect();
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	SPI_finish();
}

/* Parse text that somebody else had a hand in, and insist on its shape. */
Node *
sql_parse_one(const char *sql, NodeTag expected, const char *what)
{
	List *statements = raw_parser(sql, RAW_PARSE_DEFAULT);

	if (list_length(statements) != 1 ||
		nodeTag(linitial_node(RawStmt, statements)->stmt) != expected)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("%s must make exactly one statement", what),
				errdetail("The text was: %s", sql),
				errhint("Remove the semicolon and what follows it."));
	return linitial_node(RawStmt, statements)->stmt;
}

/* Resolve the names in a single statement, and apply rules and row security. */
Query *
sql_analyze(const char *sql, const SqlArg *args, int nargs)
{
	List *queries = pg_analyze_and_rewrite_fixedparams(
		linitial(pg_parse_query(sql)), sql, argument_types(args, nargs), nargs, NULL);

	if (list_length(queries) != 1)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot load through a rule that adds or drops statements"),
				errhint("Use a trigger in place of the rule."));
	return linitial(queries);
}

PlannedStmt *
sql_plan(Query *query, const char *sql)
{
	return pg_plan_query(query, sql, 0, NULL);
}

/* Check privileges and start executing, under a snapshot that sql_end() pops. */
QueryDesc *
sql_begin(PlannedStmt *plan, const char *sql, const SqlArg *args, int nargs, int eflags)
{
	QueryDesc *query;

	CommandCounterIncrement();
	PushCopiedSnapshot(GetTransactionSnapshot());
	UpdateActiveSnapshotCommandId();
	query = CreateQueryDesc(plan, sql, GetActiveSnapshot(), InvalidSnapshot,
							None_Receiver, argument_values(args, nargs), NULL, 0);
	ExecutorStart(query, eflags);
	return query;
}

/* All three stages, with a plan made for these values. */
QueryDesc *
sql_start(const char *sql, const SqlArg *args, int nargs)
{
	return sql_begin(pg_plan_query(sql_analyze(sql, args, nargs), sql, 0,
								   argument_values(args, nargs)),
					 sql, args, nargs, 0);
}

/* The next row of a SELECT, or NULL. */
TupleTableSlot *
sql_next(QueryDesc *query)
{
	MemoryContext old = MemoryContextSwitchTo(query->estate->es_query_cxt);
	TupleTableSlot *slot;

	ResetPerTupleExprContext(query->estate);
	slot = ExecProcNode(query->planstate);
	MemoryContextSwitchTo(old);
	return TupIsNull(slot) ? NULL : slot;
}

void
sql_end(QueryDesc *query)
{
	if (!(query->estate->es_top_eflags & EXEC_FLAG_EXPLAIN_ONLY))
		ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
	PopActiveSnapshot();
}

/*
 * Collect the Rows, at most "limit" unless that is 0, and end.  Citus runs parts of a
 * query in its hook on ExecutorRun(), which sql_next() would pass by.
 */
List *
sql_rows(QueryDesc *query, int64 limit)
{
	TupleDesc desc = CreateTupleDescCopy(query->tupDesc);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	Tuplestorestate *store = tuplestore_begin_heap(false, false, MAX_KILOBYTES);
	List *rows = NIL;

	query->dest = CreateDestReceiver(DestTuplestore);
	SetTuplestoreDestReceiverParams(query->dest, store, CurrentMemoryContext, false, NULL,
									NULL);
	ExecutorRun(query, ForwardScanDirection, limit);
	while (tuplestore_gettupleslot(store, true, false, slot))
		rows = lappend(rows, row_make(desc, ExecCopySlotHeapTuple(slot)));
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(store);
	sql_end(query);
	return rows;
}

/* The Rows of a SELECT, run as the current role. */
List *
sql_select(const char *sql)
{
	return sql_rows(sql_start(sql, NULL, 0), 0);
}

/*
 * Start a SELECT of our own making that reads tables which "role" cannot name.
 * Names and privileges are settled as a superuser.  Planning and running may
 * call users' functions, so they happen as "role", which stays current until
 * the caller leaves *scope.
 *
 * Those functions may be the current role's: planning folds the expressions of its
 * tables' indexes and statistics.  So if it lacks the rights of "role", it stays itself.
 */
QueryDesc *
sql_begin_privileged(const char *sql, Oid role, Scope *scope)
{
	Scope superuser;
	Query *query;
	PlannedStmt *plan;

	*scope = scope_enter(has_privs_of_role(GetUserId(), role) ? role : GetUserId());
	scope_set("search_path", "pg_catalog, pg_temp");

	superuser = scope_enter(BOOTSTRAP_SUPERUSERID);
	query = sql_analyze(sql, NULL, 0);
	scope_leave(superuser);

	plan = sql_plan(query, sql);
	plan_check_as(plan, BOOTSTRAP_SUPERUSERID);
	return sql_begin(plan, sql, NULL, 0, 0);
}

/* The qualified, quoted name of a relation that must exist. */
char *
relation_name(Oid relid)
{
	char *name = get_rel_name(relid);

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u was dropped", relid));
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), name);
}

/* A name for messages, which leaves out the schema where users would. */
char *
relation_label(Oid relid)
{
	return DatumGetCString(DirectFunctionCall1(regclassout, ObjectIdGetDatum(relid)));
}
