/*
 * index.c
 *		Building the twins of a target's indexes on its work table.
 *
 * A twin's name says which index it stands for, and it exists only once its build
 * has committed, so there is nothing else to record.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/pg_constraint.h"
#include "commands/progress.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/names.h"
#include "util/sql.h"

#define ERRCODE_NEEDS_SORT MAKE_SQLSTATE('5', '5', 'B', 'L', 'S')

typedef struct Build
{
	Oid work;
	Oid leaf;
	Oid original;
	bool enforce;		 /* fail at a conflict, rather than leave it to be weeded out */
	const List *extents; /* to try to go without a sort, or NIL */
	bool empty;			 /* leave it to be filled row by row */
	Oid twin;
} Build;

static char *
twin_name(Oid work, Oid target_index)
{
	return psprintf("index_%u_on_%u", target_index, work);
}

Oid
work_index_find(Oid work, Oid target_index)
{
	return get_relname_relid(twin_name(work, target_index), get_rel_namespace(work));
}

static Oid
create_twin(Relation work, Relation original)
{
	Oid original_id = RelationGetRelid(original);
	IndexInfo *info = BuildIndexInfo(original);
	HeapTuple class = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(original_id));
	bool isnull;
	Datum classes = SysCacheGetAttr(INDEXRELID, original->rd_indextuple,
									Anum_pg_index_indclass, &isnull);
	Datum options = SysCacheGetAttr(RELOID, class, Anum_pg_class_reloptions, &isnull);
	Datum class_options[INDEX_MAX_KEYS];
	List *columns = NIL;

	for (int i = 0; i < info->ii_NumIndexAttrs; i++)
	{
		columns = lappend(columns, NameStr(TupleDescAttr(original->rd_att, i)->attname));
		class_options[i] = get_attoptions(original_id, (int16) (i + 1));
	}

	/* An exclusion index needs a constraint; if unique too, it is a temporal key. */
	return index_create(
		work, twin_name(RelationGetRelid(work), original_id), InvalidOid, InvalidOid,
		InvalidOid, InvalidOid, info, columns, original->rd_rel->relam,
		original->rd_rel->reltablespace, original->rd_indcollation,
		((oidvector *) DatumGetPointer(classes))->values, class_options,
		original->rd_indoption, NULL, isnull ? (Datum) 0 : options,
		INDEX_CREATE_SKIP_BUILD |
			(info->ii_ExclusionOps ? INDEX_CREATE_ADD_CONSTRAINT : 0),
		info->ii_Unique ? INDEX_CONSTR_CREATE_WITHOUT_OVERLAPS : 0, false, true, NULL);
}

/* The target is let go of before the long part, so that nobody queues behind us. */
static void
build_twin(void *argument)
{
	Build *build = argument;
	Relation work = table_open(build->work, ShareLock);
	Scope scope = scope_enter(work->rd_rel->relowner);
	Relation index;
	IndexInfo *info;

	LockRelationOid(build->leaf, AccessShareLock);
	if (!SearchSysCacheExists1(INDEXRELID, ObjectIdGetDatum(build->original)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("an index of the target was dropped during the load"),
				errhint("Resume the job to go on without it."));
	index = index_open(build->original, AccessShareLock);
	build->twin = create_twin(work, index);
	index_close(index, AccessShareLock);
	UnlockRelationOid(build->leaf, AccessShareLock);
	CommandCounterIncrement();

	index = index_open(build->twin, AccessExclusiveLock);
	info = BuildIndexInfo(index);
	if (!build->enforce)
	{
		info->ii_Unique = false;
		info->ii_ExclusionOps = NULL;
	}
	if (build->empty)
		info->ii_Predicate = list_make1(makeBoolConst(false, false));

	/* Users' code stays in this process, where the supervisor would see it hang. */
	pgstat_progress_start_command(PROGRESS_COMMAND_CREATE_INDEX, build->leaf);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_INDEX_OID, build->original);
	if (build->extents == NIL || !ordered_index_may_serve(index))
		index_build(work, index, info, false,
					info->ii_Expressions == NIL && info->ii_Predicate == NIL);
	else if (!ordered_index_build(work, index, build->extents))
		ereport(ERROR, errcode(ERRCODE_NEEDS_SORT),
				errmsg("the rows are not in the order of the key"));
	pgstat_progress_end_command();

	index_close(index, NoLock);
	table_close(work, NoLock);
	scope_leave(scope);
}

/* "extents" are those of the work table, in the source's order. */
void
work_index_build(Oid work_id, Oid leaf, Oid target_index, const List *extents,
				 BadRowSink *sink)
{
	Build build = {work_id, leaf, target_index, true, extents};
	const char *name = get_rel_name(target_index);
	ErrorData *error = attempt_call(build_twin, &build);
	Relation work;
	Relation index;

	build.extents = NIL;
	if (error != NULL && error->sqlerrcode == ERRCODE_NEEDS_SORT)
		error = attempt_call(build_twin, &build);
	if (error == NULL)
		return;
	if (!sink->tolerant || !fault_blames_row(error))
	{
		if (name != NULL)
			error->message =
				names_replace(error->message, twin_name(work_id, target_index), name);
		ReThrowError(error);
	}

	/* Deleting rows cannot go along with other builds. */
	work = table_open(work_id, ExclusiveLock);
	build.enforce = false;
	build.empty = bad_row_error(attempt_call(build_twin, &build)) != NULL;
	if (build.empty)
		build_twin(&build);
	index = index_open(build.twin, NoLock);
	if (build.empty)
		weed_unindexable(work, index, name, sink);
	weed_conflicts(work, index, name, sink);
	index_close(index, NoLock);
	table_close(work, NoLock);
}

/* Drop all twins but those that are right for the given indexes. */
void
work_index_drop_except(Relation work, const List *target_indexes)
{
	List *twins = RelationGetIndexList(work);

	foreach_oid (index, target_indexes)
	{
		Oid twin = work_index_find(RelationGetRelid(work), index);

		if (get_rel_tablespace(twin) == get_rel_tablespace(index))
			twins = list_delete_oid(twins, twin);
	}
	foreach_oid (twin, twins)
	{
		Oid constraint = get_index_constraint(twin);
		ObjectAddress address = {RelationRelationId, twin};

		if (OidIsValid(constraint))
			address = (ObjectAddress){ConstraintRelationId, constraint};
		performDeletion(&address, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	}
}
