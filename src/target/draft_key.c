/*
 * draft_key.c
 *		Giving a created target its source's foreign keys, once it is published.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_constraint.h"
#include "tcop/utility.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/draft.h"
#include "util/json.h"
#include "util/sql.h"

static void
rename_columns(List *columns, Jsonb *names)
{
	foreach_ptr (String, column, columns)
	{
		char *name = json_text(names, column->sval);

		if (name == NULL)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("column \"%s\" is not loaded", column->sval));
		column->sval = name;
	}
}

static void
add_foreign_key(void *argument)
{
	const DraftKey *key = argument;
	char *sql = psprintf("ALTER TABLE %s ADD CONSTRAINT %s %s REFERENCES %s%s",
						 relation_name(key->referencing), quote_identifier(key->name),
						 json_text(key->clause, "columns"),
						 relation_name(key->referenced), json_text(key->clause, "rest"));
	PlannedStmt *plan = makeNode(PlannedStmt);
	List *commands;
	Constraint *constraint;

	plan->commandType = CMD_UTILITY;
	plan->utilityStmt =
		sql_parse_one(sql, T_AlterTableStmt, "a definition from the source");
	commands = castNode(AlterTableStmt, plan->utilityStmt)->cmds;
	constraint = castNode(Constraint, linitial_node(AlterTableCmd, commands)->def);
	rename_columns(constraint->fk_attrs, key->referencing_names);
	rename_columns(constraint->fk_del_set_cols, key->referencing_names);
	rename_columns(constraint->pk_attrs, key->referenced_names);

	PushActiveSnapshot(GetTransactionSnapshot());
	ProcessUtility(plan, sql, false, PROCESS_UTILITY_QUERY, NULL, NULL, None_Receiver,
				   NULL);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

/* Returns why it could not be added, or NULL. */
char *
draft_add_foreign_key(DraftKey *key)
{
	char *what = psprintf("foreign key \"%s\"", key->name);
	Scope scope;
	char *failure;

	if (!OidIsValid(key->referenced))
		return psprintf("%s (its other table is not in the job)", what);
	if (OidIsValid(get_relation_constraint_oid(key->referencing, key->name, true)))
		return NULL;

	scope = scope_enter_portable();
	failure = draft_try(add_foreign_key, key, what);
	scope_leave(scope);
	return failure;
}
