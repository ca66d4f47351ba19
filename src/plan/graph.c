/*
 * graph.c
 *		The order that foreign keys put a job's tables in.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "storage/lock.h"
#include "utils/hsearch.h"

#include "compat.h"
#include "plan/graph.h"
#include "source/describe.h"
#include "target/foreign_key.h"
#include "target/inspect.h"

/* For each leaf of a table yet to be created, and what moving it into place adds. */
#define LOCKS_PER_DRAFT 5
#define LOCKS_TO_MOVE 3

typedef struct Vertex
{
	JobTable *table;
	List *awaited;			 /* Vertexes */
	struct Vertex *relative; /* leads to the family's head */
	int number;

	/* for Tarjan's search */
	int visit;
	int lowest_visit;
	TableGroup *group;
} Vertex;

typedef struct LeafEntry
{
	Oid leaf;
	Vertex *vertex;
} LeafEntry;

typedef struct Search
{
	int visits;
	List *stack;
	List *groups;
} Search;

static Vertex *
family_head(Vertex *vertex)
{
	while (vertex->relative != vertex)
		vertex = vertex->relative = vertex->relative->relative;
	return vertex;
}

static List *
vertices_of(HTAB *by_leaf, const List *leaves)
{
	List *vertices = NIL;

	foreach_oid (leaf, leaves)
	{
		LeafEntry *entry = hash_search(by_leaf, &leaf, HASH_FIND, NULL);

		if (entry != NULL)
			vertices = list_append_unique_ptr(vertices, entry->vertex);
	}
	return vertices;
}

static void
add_edges(Vertex *vertices, int count, bool children_first)
{
	HASHCTL shape = {.keysize = sizeof(Oid),
					 .entrysize = sizeof(LeafEntry),
					 .hcxt = CurrentMemoryContext};
	HTAB *by_leaf = hash_create("bulkload leaves", count, &shape,
								HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	List *leaves = NIL;

	for (Vertex *vertex = vertices; vertex < vertices + count; vertex++)
		foreach_oid (leaf, OidIsValid(vertex->table->target) ?
							   target_leaves(vertex->table->target) :
							   NIL)
		{
			bool found;
			LeafEntry *entry = hash_search(by_leaf, &leaf, HASH_ENTER, &found);

			if (found)
				ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("targets %s and %s overlap",
							   table_target_name(entry->vertex->table),
							   table_target_name(vertex->table)),
						errhint("Load either a partitioned table or its partitions."));
			entry->vertex = vertex;
			leaves = lappend_oid(leaves, leaf);
		}

	foreach_ptr (ForeignKey, key, foreign_keys_touching(leaves))
		foreach_ptr (Vertex, child, vertices_of(by_leaf, key->referencing))
			foreach_ptr (Vertex, parent, vertices_of(by_leaf, key->referenced))
			{
				Vertex *later = children_first ? parent : child;

				later->awaited = lappend(later->awaited, children_first ? child : parent);
				family_head(child)->relative = family_head(parent);
			}
}

static void
close_group(Search *search, Vertex *root)
{
	TableGroup *group = palloc0(sizeof(TableGroup));
	List *members = NIL;
	Vertex *member;

	do
	{
		member = llast(search->stack);
		search->stack = list_delete_last(search->stack);
		member->group = group;
		members = lappend(members, member);
		group->tables = lappend(group->tables, member->table);
	} while (member != root);

	foreach_ptr (Vertex, vertex, members)
		foreach_ptr (Vertex, awaited, vertex->awaited)
		{
			group->is_circular |= awaited->group == group;
			group->must_wait |= awaited->group != group;
		}
	group->family = family_head(root)->number;
	search->groups = lappend(search->groups, group);
}

static void
visit(Search *search, Vertex *vertex)
{
	check_stack_depth();
	vertex->visit = vertex->lowest_visit = ++search->visits;
	search->stack = lappend(search->stack, vertex);
	foreach_ptr (Vertex, awaited, vertex->awaited)
	{
		if (awaited->visit == 0)
			visit(search, awaited);
		if (awaited->group == NULL)
			vertex->lowest_visit = Min(vertex->lowest_visit, awaited->lowest_visit);
	}
	if (vertex->lowest_visit == vertex->visit)
		close_group(search, vertex);
}

/* TableGroups, each after those that it waits for: its parents, or else its children. */
List *
graph_groups(const List *tables, bool children_first)
{
	int count = list_length(tables);
	Vertex *vertices = palloc0(sizeof(Vertex) * count);
	Search search = {0};

	for (int i = 0; i < count; i++)
		vertices[i] = (Vertex){list_nth(tables, i), NIL, &vertices[i], i};
	add_edges(vertices, count, children_first);
	for (int i = 0; i < count; i++)
		if (vertices[i].visit == 0)
			visit(&search, &vertices[i]);
	return search.groups;
}

/*
 * The lock table has no fixed size; this much of its nominal one leaves room for
 * others.
 */
static int
lock_budget(void)
{
	return max_locks_per_xact * (MaxBackends + max_prepared_xacts) / 4 * 3;
}

/* As target_inspect() will count them.  Of its children, only partitions are made. */
static int
draft_locks(const RemoteTable *remote)
{
	int locks = 0;

	if (remote == NULL)
		return LOCKS_PER_DRAFT;
	if (remote_root(remote)->kind != RELKIND_PARTITIONED_TABLE)
		return LOCKS_PER_DRAFT + remote_root(remote)->indexes;
	foreach_ptr (RemoteRelation, relation, remote->relations)
		locks += relation->kind == RELKIND_PARTITIONED_TABLE ?
					 1 :
					 LOCKS_PER_DRAFT + relation->indexes;
	return locks;
}

static int
count_locks(const List *tables, const List *remotes)
{
	int locks = 0;

	foreach_ptr (JobTable, table, tables)
		locks += (OidIsValid(table->target) ?
					  target_inspect(table->target)->locks :
					  draft_locks(list_nth(remotes, table->number - 1))) +
				 (table->creates_target ? LOCKS_TO_MOVE : 0);
	return locks;
}

static void
require_locks(int locks, const char *what)
{
	if (locks > lock_budget())
		ereport(
			ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("max_locks_per_transaction is too low to publish %s at once", what),
			errdetail("That takes about %d locks, and there is room for %d.", locks,
					  lock_budget()),
			errhint(
				"Raise max_locks_per_transaction to %d or more, or load fewer tables or "
				"partitions in one job.",
				(int) ((int64) max_locks_per_xact * locks / lock_budget()) + 1));
}

/*
 * Lists of tables, each to be published in one transaction: just one, if the lock
 * table allows.  Tables that foreign keys connect stay together.  If even they are
 * too many, parents go first, so that no key is ever broken.
 *
 * While targets are still to be created, "remotes" has the RemoteTable, or NULL, of each
 * of the job's tables.
 */
List *
graph_publishing_order(const List *tables, const List *remotes, LoadMode mode)
{
	List *groups = graph_groups(tables, false);
	List **families = palloc0(sizeof(List *) * list_length(tables));
	int *family_locks = palloc0(sizeof(int) * list_length(tables));
	List *rounds = list_make1(NIL);
	int total = 0;
	int used = 0;

	foreach_ptr (TableGroup, group, groups)
	{
		group->locks = count_locks(group->tables, remotes);
		require_locks(group->locks, table_target_name(linitial(group->tables)));
		families[group->family] = lappend(families[group->family], group);
		family_locks[group->family] += group->locks;
		total += group->locks;
	}
	if (mode == MODE_REPLACE)
		require_locks(total, psprintf("%d tables", list_length(tables)));

	for (int family = 0; family < list_length(tables); family++)
		foreach_ptr (TableGroup, group, families[family])
		{
			int needed =
				group == linitial(families[family]) ? family_locks[family] : group->locks;

			if (used > 0 && used + needed > lock_budget())
			{
				rounds = lappend(rounds, NIL);
				used = 0;
			}
			llast(rounds) = list_concat(llast(rounds), group->tables);
			used += group->locks;
		}
	return rounds;
}
