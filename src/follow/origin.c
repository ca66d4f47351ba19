/*
 * origin.c
 *		What following needs to know about, and from, the source's tables.
 *
 * A table's "followed" holds the source as the load saw it: its "root" OID, its
 * "leaves" (their names by OID), its "columns" (their types by name), and whether it
 * "grows" by partitions that are added later.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "compat.h"
#include "follow/origin.h"
#include "plan/split.h"
#include "source/foreign.h"
#include "source/sessions.h"
#include "target/replica.h"
#include "util/json.h"
#include "util/names.h"

char *
origin_column_type(Oid type, int32 typmod)
{
	return psprintf("%u %d", type, typmod);
}

Jsonb *
origin_describe(Source *source, const JobTable *table, const RemoteTable *remote)
{
	const RemoteRelation *root = remote_root(remote);
	Options *options = options_parse(table->options);
	Jsonb *leaves = json_parse("{}");
	Jsonb *followed;
	char **row;

	foreach_ptr (RemoteRelation, leaf, leaves_to_read(remote, options))
		leaves = json_with_text(leaves, psprintf("%u", leaf->oid), leaf->name);

	/* A child by inheritance may have columns of its own. */
	row = source_row(
		source,
		psprintf(
			"SELECT coalesce(json_object_agg(attname, type), '{}')"
			" FROM (SELECT DISTINCT attname, atttypid || ' ' || atttypmod AS type"
			"       FROM pg_attribute WHERE attrelid = ANY ('{%s}'::oid[] || %u::oid)"
			"         AND attnum > 0 AND NOT attisdropped) a",
			names_join(json_keys(leaves), ","), root->oid));
	followed = json_with_json(NULL, "columns", json_parse(row[0]));
	followed = json_with_json(followed, "leaves", leaves);
	followed = json_with_text(followed, "root", psprintf("%u", root->oid));
	return json_with_text(followed, "grows",
						  root->kind == RELKIND_PARTITIONED_TABLE &&
								  options->partitions == NIL &&
								  source->version >= 130000 ?
							  "true" :
							  NULL);
}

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

/* The OIDs of the partitions that it has now. */
List *
origin_leaves_of(Source *source, Oid root)
{
	List *leaves = NIL;

	foreach_ptr (
		SourceField, row,
		source_ask(source, psprintf("SELECT relid::oid FROM pg_partition_tree(%u)"
									" WHERE isleaf",
									root)))
		leaves = lappend_oid(leaves, atooid(row[0]));
	return leaves;
}

/*
 * The constraint that a partition had when transaction "xid" truncated it; empty if it
 * is no partition any more.  That of a default partition narrows with each sibling that
 * is added, and then we cannot tell.
 */
char *
origin_partition_constraint(Source *source, Oid relation, TransactionId xid)
{
	List *rows = source_ask(
		source,
		psprintf("SELECT CASE WHEN EXISTS ("
				 "         SELECT FROM pg_partitioned_table p"
				 "         JOIN pg_inherits i ON i.inhparent = p.partrelid"
				 "         WHERE p.partdefid IN (SELECT pg_partition_ancestors(c.oid))"
				 "           AND age(i.xmin) BETWEEN 0 AND age('%u'::xid))"
				 "       THEN '" CONSTRAINT_UNKNOWN "'"
				 "       ELSE coalesce(pg_get_partition_constraintdef(oid), 'true') END"
				 " FROM pg_class c WHERE oid = %u AND relispartition",
				 xid, relation));

	return rows ? ((SourceField *) linitial(rows))[0] : "";
}

/*
 * Fill in a row's unchanged values with the ones that it has on the source now.  If
 * those are newer, the changes that made them are still to come, and so is the
 * deletion of a row that is gone.
 */
bool
origin_fetch_unchanged(const JobTable *table, const SentRelation *sent, SentValue *row)
{
	static Source *source;
	List *columns = NIL;
	const char *condition = NULL;
	Range range;
	List *found;
	int position = 0;

	if (source == NULL)
	{
		MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);

		source = source_connect(table->server,
								session_name(table->job_id, "worker", MyProcPid));
		MemoryContextSwitchTo(old);
	}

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
