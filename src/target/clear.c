/*
 * clear.c
 *		Doing to a target what a TRUNCATE did to its source, or to a partition of it.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"

#include "compat.h"
#include "shard/shard.h"
#include "target/inspect.h"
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

/* TRUNCATE would fire ordinary triggers, and refuses a table that others refer to. */
static void
clear_leaf(Oid leaf, const char *condition)
{
	Replica *replica = replica_open(leaf);
	Scope scope = scope_enter(replica->rel->rd_rel->relowner);
	bool is_remote = target_is_remote(leaf);
	bool truncates = condition == NULL && replica->rel->trigdesc == NULL && !is_remote;

	citus_settle(leaf);
	if (is_remote)
		shard_clear(leaf, condition);
	else if (!truncates)
		delete_rows(replica, condition ? condition : "true");
	replica_close(replica);
	if (truncates)
		sql_command(psprintf("TRUNCATE ONLY %s", relation_name(leaf)));
	scope_leave(scope);
	CommandCounterIncrement();
}

/*
 * With the name of a source's partition, only the rows that meet its constraint go.
 * A hash constraint means nothing here, and it takes a partition of the same name.
 */
void
clear_rows(Oid target, const char *partition, const char *constraint)
{
	List *leaves = target_leaves(target);
	bool is_unknown = strcmp(constraint, CONSTRAINT_UNKNOWN) == 0;

	if (partition != NULL && (is_unknown || constraint[0] == '\0' ||
							  strstr(constraint, "satisfies_hash_partition(") != NULL))
	{
		foreach_oid (leaf, leaves)
			if (!is_unknown && leaf != target &&
				strcmp(get_rel_name(leaf), partition) == 0)
			{
				clear_leaf(leaf, NULL);
				return;
			}
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot tell which rows the source's truncated \"%s\" held",
				   partition),
			errhint("Load the table again, with mode => 'replace' and restart => true."));
	}
	foreach_oid (leaf, leaves)
		clear_leaf(leaf, partition ? constraint : NULL);
}
