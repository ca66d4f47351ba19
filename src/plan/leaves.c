/*
 * leaves.c
 *		Which relations of a source's tree are read, and under what name.
 */
#include "postgres.h"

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

static List *
chosen_partitions(const RemoteTable *remote, const List *typed_names)
{
	List *names = NIL;
	List *oids = NIL;

	if (typed_names == NIL)
		return NIL;
	foreach_ptr (RemoteRelation, relation, remote->relations)
		names = lappend(names, relation->bare_name);
	names = list_delete_first(names);

	foreach_ptr (char, typed, typed_names)
	{
		int found = names_match_typed(names, typed);

		if (found < 0)
			ereport(
				ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("%s has no partition \"%s\"", remote_root(remote)->name, typed),
				names ? errhint("Its partitions are: %s.", names_sample(names)) :
						errhint("It is not partitioned; leave \"partitions\" out."));
		oids = lappend_oid(
			oids, ((RemoteRelation *) list_nth(remote->relations, found + 1))->oid);
	}
	return oids;
}

List *
leaves_to_read(const RemoteTable *remote, const Options *options)
{
	List *chosen = chosen_partitions(remote, options->partitions);
	List *passed = NIL;
	List *leaves = NIL;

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

/* A grant on the root does not reach its partitions, which are then read through it. */
Range
leaf_range(const RemoteTable *remote, const RemoteRelation *leaf)
{
	const RemoteRelation *root = remote_root(remote);

	if (leaf == root || leaf->readable)
		return range_of(from_only(leaf->name), NULL);
	return range_of(root->name, condition_and(psprintf("tableoid = %u", leaf->oid),
											  leaf->partition_constraint));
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
	List *oids = NIL;

	if (list_length(leaves) == 1 && (linitial(leaves) == root || root->readable))
		return leaf_range(remote, linitial(leaves));
	if (!root->readable && list_length(leaves) == count_leaves(remote))
		return range_of(root->name, NULL);
	if (!root->readable)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot tell the partitions or children of %s apart", root->name),
				errhint("Grant SELECT on the whole table on the source."));

	foreach_ptr (RemoteRelation, leaf, leaves)
		oids = lappend(oids, psprintf("%u", leaf->oid));
	return range_of(root->name,
					psprintf("tableoid = ANY ('{%s}')", names_join(oids, ",")));
}
