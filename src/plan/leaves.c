/*
 * leaves.c
 *		Which relations of a source's tree are read, and under what name.
 */
#include "postgres.h"

#include "utils/varlena.h"

#include "compat.h"
#include "plan/split.h"
#include "util/names.h"

static RemoteRelation *
parent_of(const RemoteTable *remote, const RemoteRelation *relation)
{
	foreach_ptr (RemoteRelation, candidate, remote->relations)
		if (candidate->oid == relation->parent)
			return candidate;
	return NULL;
}

/* The partition of the root that this one is, or is under. */
RemoteRelation *
leaf_top_partition(const RemoteTable *remote, RemoteRelation *leaf)
{
	while (OidIsValid(leaf->parent) && leaf->parent != remote_root(remote)->oid)
		leaf = parent_of(remote, leaf);
	return leaf;
}

static bool
is_under(const RemoteTable *remote, const RemoteRelation *relation, const List *oids)
{
	for (; oids != NIL && relation != NULL; relation = parent_of(remote, relation))
		if (list_member_oid(oids, relation->oid))
			return true;
	return false;
}

/* Partitions in different schemas may have one name, which then needs its schema. */
static Oid
find_partition(const RemoteTable *remote, const char *typed)
{
	List *partitions = list_copy_tail(remote->relations, 1);
	List *names = NIL;
	List *candidates = NIL;
	List *parts;
	int found;

	foreach_ptr (RemoteRelation, partition, partitions)
		names = lappend(names, partition->bare_name);
	if (names_match(names, typed) >= 0 ||
		!SplitIdentifierString(pstrdup(typed), '.', &parts) || list_length(parts) < 2)
		parts = NIL;
	foreach_ptr (RemoteRelation, partition, partitions)
		candidates =
			lappend(candidates, parts == NIL || names_match(list_make1(partition->schema),
															linitial(parts)) == 0 ?
									partition->bare_name :
									NULL);

	if ((found = names_match_typed(candidates, typed)) < 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("%s has no partition \"%s\"", remote_root(remote)->name, typed),
				names ? errhint("Its partitions are: %s.", names_sample(names)) :
						errhint("It is not partitioned; leave \"partitions\" out."));
	for (int i = found + 1; i < list_length(candidates); i++)
		if (list_nth(candidates, i) != NULL &&
			strcmp(list_nth(candidates, i), list_nth(candidates, found)) == 0)
			ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_ALIAS),
					errmsg("%s has several partitions \"%s\"", remote_root(remote)->name,
						   typed),
					errhint("Name it with its schema."));
	return ((RemoteRelation *) list_nth(partitions, found))->oid;
}

List *
leaves_to_read(const RemoteTable *remote, const Options *options)
{
	List *chosen = NIL;
	List *passed = NIL;
	List *leaves = NIL;

	foreach_ptr (char, name, options->partitions)
		chosen = lappend_oid(chosen, find_partition(remote, name));
	foreach_ptr (char, name, options->without)
		foreach_ptr (RemoteRelation, relation, remote->relations)
			if (strcmp(relation->name, name) == 0)
				passed = lappend_oid(passed, relation->oid);

	foreach_ptr (RemoteRelation, relation, remote->relations)
		if (relation->kind != RELKIND_PARTITIONED_TABLE &&
			!is_under(remote, relation, passed) &&
			(chosen == NIL || is_under(remote, relation, chosen)))
			leaves = lappend(leaves, relation);
	return leaves;
}

/* Does reading it touch no other leaf?  The source cannot prune by a hash. */
bool
leaf_is_read_alone(const RemoteTable *remote, const RemoteRelation *leaf)
{
	return leaf == remote_root(remote) || leaf->readable ||
		   (leaf->partition_constraint != NULL &&
			strstr(leaf->partition_constraint, "satisfies_hash_partition(") == NULL);
}

/* Column-level grants do not reach tableoid, so only a partition's bounds can tell. */
static const char *
leaf_condition(const RemoteTable *remote, const RemoteRelation *leaf)
{
	const RemoteRelation *root = remote_root(remote);

	if (root->readable)
		return condition_and(psprintf("tableoid = %u", leaf->oid),
							 leaf->partition_constraint);
	if (root->kind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot tell the children of %s apart", root->name),
				errhint("Grant SELECT on the whole table on the source."));

	/* A default partition that has no siblings has no bounds. */
	return leaf->partition_constraint ? leaf->partition_constraint : "true";
}

/* A grant on the root does not reach its partitions, which are then read through it. */
Range
leaf_range(const RemoteTable *remote, const RemoteRelation *leaf)
{
	const RemoteRelation *root = remote_root(remote);

	if (leaf == root || leaf->readable)
		return range_of(from_only(leaf->name), NULL);
	return range_of(root->name, leaf_condition(remote, leaf));
}

static int
count_leaves(const RemoteTable *remote)
{
	int count = 0;

	foreach_ptr (RemoteRelation, relation, remote->relations)
		count += relation->kind != RELKIND_PARTITIONED_TABLE;
	return count;
}

/*
 * All the leaves in one query.  They are listed even if none is left out, since
 * our lock does not keep a table with old rows from being attached.
 */
Range
leaves_range(const RemoteTable *remote, const List *leaves)
{
	const RemoteRelation *root = remote_root(remote);
	List *parts = NIL;

	if (list_length(leaves) == 1)
		return leaf_range(remote, linitial(leaves));
	if (!root->readable && list_length(leaves) == count_leaves(remote))
		return range_of(root->name, NULL);

	foreach_ptr (RemoteRelation, leaf, leaves)
		parts = lappend(parts, root->readable ? psprintf("%u", leaf->oid) :
												pstrdup(leaf_condition(remote, leaf)));
	if (root->readable)
		return range_of(root->name,
						psprintf("tableoid = ANY ('{%s}')", names_join(parts, ",")));
	return range_of(root->name,
					parts ? psprintf("(%s)", names_join(parts, " OR ")) : "false");
}

/*
 * Without tableoid, a query through the root cannot leave out a partition that is
 * attached during the load.  This condition fails it then; NULL if none is needed.
 */
const char *
leaves_guard(const RemoteTable *remote)
{
	const RemoteRelation *root = remote_root(remote);

	if (root->readable || root->kind != RELKIND_PARTITIONED_TABLE)
		return NULL;
	return psprintf("(SELECT CASE count(*) WHEN %d THEN 'true'"
					" ELSE 'its partitions have changed during the load' END::boolean"
					" FROM pg_partition_tree(%u))",
					list_length(remote->relations), root->oid);
}
