/*
 * vacuum.c
 *		Keeping VACUUM FULL away from work tables.
 *
 * Checkpoints are page numbers, which a rewrite voids.  A job notices that, but then
 * has to read the table again, or fails if it has applied rows.  Routine maintenance
 * should cost neither, and has nothing to gain from a work table.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "nodes/makefuncs.h"
#include "tcop/utility.h"

#include "api/vacuum.h"
#include "catalog/store.h"
#include "catalog/work.h"
#include "compat.h"

static ProcessUtility_hook_type next_hook;

static bool
is_vacuum_full(const Node *statement)
{
	if (IsA(statement, VacuumStmt))
		foreach_ptr (DefElem, option, ((const VacuumStmt *) statement)->options)
			if (strcmp(option->defname, "full") == 0)
				return defGetBoolean(option);
	return false;
}

/* No names at all mean every table.  vacuumdb names them one by one. */
static List *
without_work_tables(const List *named)
{
	List *kept = NIL;

	foreach_oid (relid, named == NIL ? work_list_other_tables() : NIL)
		kept = lappend(kept, makeVacuumRelation(NULL, relid, NIL));
	foreach_ptr (VacuumRelation, table, named)
		if (work_get(RangeVarGetRelid(table->relation, NoLock, true)) == NULL)
			kept = lappend(kept, table);
		else
			ereport(NOTICE, errmsg("skipping \"%s\", which is a work table of a load",
								   table->relation->relname));
	return kept;
}

static void
process_utility(PlannedStmt *plan, const char *text, bool read_only,
				ProcessUtilityContext context, ParamListInfo params,
				QueryEnvironment *environment, DestReceiver *receiver,
				QueryCompletion *completion)
{
	if (is_vacuum_full(plan->utilityStmt) && !RecoveryInProgress() &&
		catalog_lock(true) == CATALOG_READY)
	{
		VacuumStmt *vacuum;

		plan = copyObject(plan);
		vacuum = castNode(VacuumStmt, plan->utilityStmt);
		if ((vacuum->rels = without_work_tables(vacuum->rels)) == NIL)
			return;
	}
	(next_hook ? next_hook : standard_ProcessUtility)(
		plan, text, read_only, context, params, environment, receiver, completion);
}

void
vacuum_hook_install(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
