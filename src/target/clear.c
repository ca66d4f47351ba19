/*
 * clear.c
 *		Removing rows from a local table, as logical replication would.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "commands/trigger.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"

#include "compat.h"
#include "target/replica.h"
#include "util/progress.h"
#include "util/sql.h"

static void
delete_rows(Replica *replica, const char *condition)
{
	char *sql = psprintf("SELECT ctid FROM ONLY %s WHERE %s",
						 relation_name(RelationGetRelid(replica->rel)), condition);
	Scope scope = scope_enter_portable();
	QueryDesc *query;
	TupleTableSlot *slot;

	scope_set("row_security", "off");
	sql_parse_one(sql, T_SelectStmt, "a partition's constraint");
	query = sql_begin(sql_plan(sql_analyze(sql, NULL, 0), sql), sql, NULL, 0, 0);
	scope_leave(scope);

	AfterTriggerBeginQuery();
	while ((slot = sql_next(query)) != NULL)
	{
		bool isnull;

		if (table_tuple_fetch_row_version(
				replica->rel,
				(ItemPointer) DatumGetPointer(slot_getattr(slot, 1, &isnull)),
				SnapshotAny, replica->found))
			replica_delete(replica);
		progress_beat();
	}
	replica_fire_after_triggers();
	sql_end(query);
}

/*
 * The rows that meet a condition, or with NULL, all.  TRUNCATE would fire ordinary
 * triggers, and refuses a table that others refer to.
 */
void
replica_clear(Oid leaf, const char *condition)
{
	Replica *replica = replica_open(leaf);
	bool truncates = condition == NULL && replica->rel->trigdesc == NULL;

	if (!truncates)
		delete_rows(replica, condition ? condition : "true");
	replica_close(replica);
	if (truncates)
		sql_command(psprintf("TRUNCATE ONLY %s", relation_name(leaf)));
}
