/*
 * origin.c
 *		What following needs to know about, and from, the source's tables.
 *
 * See plan/follow.c for a table's "followed".  A partition that is added later joins its
 * leaves together with its first change.  So as of any position in the stream, all of the
 * target's rows belong to partitions that are among them.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "compat.h"
#include "follow/origin.h"
#include "source/foreign.h"
#include "source/sessions.h"
#include "util/json.h"
#include "util/names.h"
#include "util/progress.h"

#define LONGEST_POLL_MS 100

/* The list for CREATE PUBLICATION ... FOR TABLE, which may be empty. */
char *
origin_published(const List *tables)
{
	List *names = NIL;

	foreach_ptr (JobTable, table, tables)
	{
		Jsonb *leaves = json_child(table->followed, "leaves");

		if (json_bool(table->followed, "grows"))
			names = lappend(names, from_only(table->remote_name));
		else
			foreach_ptr (char, oid, json_keys(leaves))
				names = lappend(names, from_only(json_text(leaves, oid)));
	}
	return names_join(names, ", ");
}

/* In the transaction that applies the partition's first change. */
void
origin_add_leaf(int64 job_id, int table_no, const SentRelation *leaf)
{
	JobTable *table = table_lock(job_id, table_no);

	table->followed =
		json_with_json(table->followed, "leaves",
					   json_with_text(json_child(table->followed, "leaves"),
									  psprintf("%u", leaf->oid), leaf->name));
	table_save(table);
}

/*
 * A transaction is streamed once its commit is flushed.  Queries see it a moment later,
 * or much later if it waits for a synchronous standby.
 */
void
origin_await_visible(Source *source, TransactionId xid)
{
	MemoryContext poll = AllocSetContextCreate(CurrentMemoryContext, "bulkload poll",
											   ALLOCSET_SMALL_SIZES);
	MemoryContext old = MemoryContextSwitchTo(poll);
	long delay_ms = 1;

	while (source_ask(source,
					  psprintf("SELECT 1 FROM pg_locks"
							   " WHERE transactionid = '%u' AND mode = 'ExclusiveLock'",
							   xid)) != NIL)
	{
		progress_sleep(delay_ms);
		delay_ms = Min(2 * delay_ms, LONGEST_POLL_MS);
		MemoryContextReset(poll);
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(poll);
}

/* Which of the roots a partition is under, or InvalidOid. */
Oid
origin_root_of(Source *source, Oid relation, const List *roots)
{
	foreach_ptr (
		SourceField, row,
		source_ask(source, psprintf("SELECT relid::oid FROM pg_partition_ancestors(%u)",
									relation)))
		if (list_member_oid(roots, atooid(row[0])))
			return atooid(row[0]);
	return InvalidOid;
}

/* An applier's own session, which lasts as long as the process unless a query fails. */
static Source *
applier_source(const JobTable *table)
{
	static MemoryContext context;
	static Source *source;
	MemoryContext old;

	if (source != NULL && PQtransactionStatus(source->connection) == PQTRANS_IDLE)
		return source;
	if (context == NULL)
		context = AllocSetContextCreate(TopMemoryContext, "bulkload origin",
										ALLOCSET_SMALL_SIZES);
	source = NULL;
	MemoryContextReset(context);
	old = MemoryContextSwitchTo(context);
	source =
		source_connect(table->server, session_name(table->job_id, "worker", MyProcPid));
	MemoryContextSwitchTo(old);
	return source;
}

/*
 * Fill in a row's unchanged values with the ones that it has on the source now.  If
 * those are newer, the changes that made them are still to come, and so is the
 * deletion of a row that is gone.
 */
bool
origin_fetch_unchanged(const JobTable *table, const SentRelation *sent, SentValue *row,
					   TransactionId xid)
{
	Source *source = applier_source(table);
	List *columns = NIL;
	const char *condition = NULL;
	Range range;
	List *found;
	int position = 0;

	origin_await_visible(source, xid);
	for (int i = 0; i < sent->column_count; i++)
		if (row[i].length == VALUE_UNCHANGED)
			columns = lappend(columns, remote_quote(sent->columns[i].name));
		else if (sent->columns[i].is_identity && row[i].length >= 0)
			condition = condition_and(
				condition,
				psprintf("%s = %s", remote_quote(sent->columns[i].name),
						 quote_literal_cstr(pnstrdup(row[i].text, row[i].length))));
	range = range_of(table->remote_name, condition);
	if ((found = source_ask(source,
							range_select(&range, names_join(columns, ", "), 1))) == NIL)
		return false;

	for (int i = 0; i < sent->column_count; i++)
		if (row[i].length == VALUE_UNCHANGED)
		{
			const char *text = ((SourceField *) linitial(found))[position++];

			row[i] = (SentValue){text, text ? (int) strlen(text) : VALUE_NULL};
		}
	return true;
}

/* Has any open transaction written to these tables? */
bool
origin_is_written(Source *source, const List *tables)
{
	List *oids = NIL;

	foreach_ptr (JobTable, table, tables)
		oids =
			lappend(list_concat(oids, json_keys(json_child(table->followed, "leaves"))),
					json_text(table->followed, "root"));
	return source_ask(
			   source,
			   psprintf(
				   "SELECT 1 FROM pg_locks l"
				   " WHERE mode IN ('RowExclusiveLock', 'AccessExclusiveLock')"
				   "   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
				   "   AND (relation = ANY ('{%s}') OR pg_partition_root(relation) = ANY ('{%s}'))"
				   "   AND EXISTS (SELECT FROM pg_locks x"
				   "               WHERE x.virtualtransaction = l.virtualtransaction"
				   "                 AND x.locktype = 'transactionid')"
				   " LIMIT 1",
				   names_join(oids, ","), names_join(oids, ","))) != NIL;
}
