/*
 * swap.c
 *		Exchanging the files of a table and its work table.
 *
 * This is what CLUSTER does at its end, but for the indexes too, which the
 * server's own routine would rebuild under the lock.  The table keeps its OID and
 * all that hangs on it; the old rows go when the work table is dropped.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "storage/predicate.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/inspect.h"
#include "target/work_table.h"

#define SWAP(type, a, b)                                                                 \
	do                                                                                   \
	{                                                                                    \
		type swapped = (a);                                                              \
		(a) = (b);                                                                       \
		(b) = swapped;                                                                   \
	} while (0)

#define class_of(tuple) ((Form_pg_class) GETSTRUCT(tuple))

static HeapTuple
fetch_class(Oid relid)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	return tuple;
}

static Oid
toast_table_of(Oid relid)
{
	return class_of(fetch_class(relid))->reltoastrelid;
}

/*
 * What must be locked exclusively, once the leaf itself is.  Autovacuum visits a
 * TOAST table, and some functions an index, without a lock on its table.
 */
List *
swap_lock_list(Oid leaf, Oid work)
{
	List *relids = lappend_oid(target_indexes(leaf), work);

	relids = lappend_oid(lappend_oid(relids, toast_table_of(leaf)), toast_table_of(work));
	return list_delete_oid(list_delete_oid(relids, InvalidOid), InvalidOid);
}

static void
swap_storage(Relation catalog, Oid one, Oid other)
{
	HeapTuple tuples[2] = {fetch_class(one), fetch_class(other)};
	Form_pg_class a = class_of(tuples[0]);
	Form_pg_class b = class_of(tuples[1]);

	SWAP(Oid, a->relfilenode, b->relfilenode);
	SWAP(Oid, a->reltoastrelid, b->reltoastrelid);
	SWAP(TransactionId, a->relfrozenxid, b->relfrozenxid);
	SWAP(TransactionId, a->relminmxid, b->relminmxid);
	SWAP(int32, a->relpages, b->relpages);
	SWAP(float4, a->reltuples, b->reltuples);
	SWAP(int32, a->relallvisible, b->relallvisible);
	swap_frozen_counts(a, b);
	if (a->reltablespace != b->reltablespace)
		elog(ERROR, "relations %u and %u are in different tablespaces", one, other);

	for (int i = 0; i < 2; i++)
		CatalogTupleUpdate(catalog, &tuples[i]->t_self, tuples[i]);
}

static void
rename_class(Relation catalog, Oid relid, const char *name)
{
	HeapTuple tuple = fetch_class(relid);

	namestrcpy(&class_of(tuple)->relname, name);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
}

/* Values hold the OID of their TOAST table, so that moves with them, under a new name. */
static void
adopt_toast_table(Relation catalog, Oid owner, const char *suffix)
{
	ObjectAddress table = {RelationRelationId, owner};
	ObjectAddress toast = {RelationRelationId, toast_table_of(owner)};
	Relation rel;
	Oid index;

	if (!OidIsValid(toast.objectId))
		return;
	rel = table_open(toast.objectId, NoLock);
	index = linitial_oid(RelationGetIndexList(rel));
	table_close(rel, NoLock);

	deleteDependencyRecordsFor(RelationRelationId, toast.objectId, false);
	recordDependencyOn(&toast, &table, DEPENDENCY_INTERNAL);
	rename_class(catalog, toast.objectId, psprintf("pg_toast_%u%s", owner, suffix));
	rename_class(catalog, index, psprintf("pg_toast_%u%s_index", owner, suffix));
}

/* The caller holds the leaf and its swap_lock_list(). */
void
swap_files(Oid leaf, Oid work)
{
	Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
	Relation rel = table_open(leaf, NoLock);
	Relation filled = table_open(work, NoLock);

	work_table_check_layout(filled, RelationGetDescr(rel));
	table_close(filled, NoLock);

	/* Serializable readers' locks on pages and tuples are about to mean nothing. */
	TransferPredicateLocksToHeapRelation(rel);
	table_close(rel, NoLock);

	foreach_oid (index, target_indexes(leaf))
		swap_storage(catalog, index, work_index_find(work, index));
	swap_storage(catalog, leaf, work);
	CommandCounterIncrement();

	/* Each needs the other's name.  pg_upgrade insists on it for the work table's too. */
	adopt_toast_table(catalog, work, "_old");
	adopt_toast_table(catalog, leaf, "");
	CommandCounterIncrement();
	adopt_toast_table(catalog, work, "");
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
}
