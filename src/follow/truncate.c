/*
 * truncate.c
 *		Doing to a target what a TRUNCATE did to its source, or to partitions of it.
 *
 * The target may be partitioned differently, or not at all.  So the dispatcher turns a
 * truncated partition into a condition, and an applier deletes the rows that meet it.
 */
#include "postgres.h"

#include "access/xact.h"

#include "compat.h"
#include "follow/truncate.h"
#include "shard/shard.h"
#include "target/inspect.h"
#include "target/replica.h"
#include "util/names.h"
#include "util/sql.h"

#define CONDITION_UNKNOWN "?"
#define HASH_CALL "satisfies_hash_partition"

static char *
oid_array(const List *oids)
{
	List *texts = NIL;

	foreach_oid (oid, oids)
		texts = lappend(texts, psprintf("%u", oid));
	return psprintf("'{%s}'::oid[]", names_join(texts, ","));
}

/*
 * For each default partition that a leaf is or lies in: whether it has a leaf that was
 * spared, whether it has a sibling without a known leaf, and the condition for what its
 * parent holds outside the other siblings.
 */
static List *
inspect_defaults(Source *source, Oid leaf, const Truncation *truncation)
{
	return source_ask(
		source,
		psprintf(
			"SELECT EXISTS (SELECT FROM pg_partition_tree(p.partdefid) WHERE relid = ANY (%s)),"
			"       bool_or(NOT s.is_known),"
			"       format('(%%s) AND NOT (%%s)',"
			"              coalesce(pg_get_partition_constraintdef(p.partrelid), 'true'),"
			"              coalesce(string_agg(pg_get_partition_constraintdef(s.oid), ' OR ')"
			"                       FILTER (WHERE s.is_known), 'false'))"
			" FROM pg_partitioned_table p"
			" LEFT JOIN LATERAL ("
			"   SELECT inhrelid AS oid,"
			"          EXISTS (SELECT FROM pg_partition_tree(inhrelid)"
			"                  WHERE relid = ANY (%s)) AS is_known"
			"   FROM pg_inherits WHERE inhparent = p.partrelid AND inhrelid <> p.partdefid) s ON true"
			" WHERE p.partdefid IN (SELECT pg_partition_ancestors(%u))"
			"   AND %u::oid IN (SELECT pg_partition_ancestors(p.partrelid))"
			" GROUP BY p.partrelid, p.partdefid",
			oid_array(truncation->spared), oid_array(truncation->known), leaf,
			truncation->root));
}

/*
 * A condition for the target's rows that went with a truncated leaf; empty if that is no
 * partition any more.
 *
 * The source can only be asked how things are now, and a default partition narrows with
 * each sibling that is added.  But a sibling that the stream has not met has no rows in
 * the target, so whatever lies within its bounds was in the default partition.  If only
 * a part of that was truncated, we cannot tell which of those rows went.
 */
char *
truncate_condition(Source *source, Oid leaf, const Truncation *truncation)
{
	List *own = source_ask(
		source, psprintf("SELECT coalesce(pg_get_partition_constraintdef(oid), 'true')"
						 " FROM pg_class WHERE oid = %u AND relispartition",
						 leaf));
	List *conditions;

	if (own == NIL)
		return "";
	conditions = list_make1(((SourceField *) linitial(own))[0]);
	foreach_ptr (SourceField, row, inspect_defaults(source, leaf, truncation))
		if (!field_is_true(row[0]))
			conditions = lappend(conditions, row[2]);
		else if (field_is_true(row[1]))
			return CONDITION_UNKNOWN;
	return names_join(conditions, " OR ");
}

static void
clear_leaf(Oid leaf, const char *condition)
{
	Scope scope;

	LockRelationOid(leaf, RowExclusiveLock);
	target_check_owner(leaf); /* it may be newer than the job */
	scope = scope_enter(target_owner(leaf));
	citus_settle(leaf);
	if (target_is_remote(leaf))
		shard_clear(leaf, condition);
	else
		replica_clear(leaf, condition);
	scope_leave(scope);
	CommandCounterIncrement();
}

/* Do the hash bounds in a source's condition and those of a leaf here agree? */
static bool
hashes_alike(const char *condition, Oid leaf)
{
	Scope scope = scope_enter_portable();
	List *rows = sql_select(psprintf(
		"SELECT DISTINCT ARRAY(SELECT DISTINCT bound[1]"
		"                      FROM regexp_matches(condition, '" HASH_CALL
		"[(][^,]*,([^)]*)', 'g') bound"
		"                      ORDER BY 1)"
		" FROM (VALUES (%s), (pg_get_partition_constraintdef(%u))) v (condition)",
		quote_literal_cstr(condition), leaf));

	scope_leave(scope);
	return list_length(rows) == 1;
}

/* The target's leaf that stands for a source's partition, or InvalidOid. */
static Oid
find_namesake(Oid target, const char *partition, const char *condition)
{
	foreach_oid (leaf, target_leaves(target))
		if (leaf != target && strcmp(get_rel_name(leaf), partition) == 0 &&
			(condition[0] == '\0' || hashes_alike(condition, leaf)))
			return leaf;
	return InvalidOid;
}

/*
 * Without the name of a source's partition, all rows go.  Where it has no condition, or a
 * hash condition, which means nothing here, it takes a partition of the same name.
 */
void
truncate_apply(Oid target, const char *partition, const char *condition)
{
	bool goes_by_name = condition[0] == '\0' || strstr(condition, HASH_CALL "(") != NULL;
	Oid namesake = partition != NULL && goes_by_name ?
					   find_namesake(target, partition, condition) :
					   InvalidOid;

	if (OidIsValid(namesake))
		clear_leaf(namesake, NULL);
	else if (partition != NULL &&
			 (goes_by_name || strcmp(condition, CONDITION_UNKNOWN) == 0))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot tell which rows the source's truncated \"%s\" held",
				   partition),
			errhint("Load the table again, with mode => 'replace' and restart => true."));
	else
		foreach_oid (leaf, target_leaves(target))
			clear_leaf(leaf, partition ? condition : NULL);
}
