/*
 * compat.h
 *		Every difference between PostgreSQL 15 and 18.
 *
 * The rest of the code is written to the newest interface, which this file
 * supplies for older servers.  Each section names the release that changed.
 */
#ifndef BULKLOAD_COMPAT_H
#define BULKLOAD_COMPAT_H

#include "access/attmap.h"
#include "access/genam.h"
#include "access/tupdesc.h"
#include "catalog/index.h"
#include "catalog/pg_database.h"
#include "catalog/pg_foreign_server.h"
#include "catalog/pg_namespace.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_relation.h"
#include "postmaster/bgworker.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/smgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/rel.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM < 150000
#error "bulkload needs PostgreSQL 15 or later"
#endif

/* 16 */
#if PG_VERSION_NUM < 160000

extern void _PG_init(void);

#define relation_locator(rel) (&(rel)->rd_node)
#define stringToQualifiedNameList(string, escontext) stringToQualifiedNameList(string)
#define build_attrmap_by_name_if_req(in, out, missing_ok)                                \
	build_attrmap_by_name_if_req(in, out)
#define build_attrmap_by_name(in, out, missing_ok) build_attrmap_by_name(in, out)
#define ExecGetRootToChildMap(info, estate) ((info)->ri_RootToPartitionMap)
#define EvalPlanQualInit(state, estate, plan, marks, param, relations)                   \
	EvalPlanQualInit(state, estate, plan, marks, param)
#define ExecInsertIndexTuples(info, slot, estate, update, quiet, conflict, arbiters,     \
							  summarizing)                                               \
	ExecInsertIndexTuples(info, slot, estate, update, quiet, conflict, arbiters)
#define RelationSetNewRelfilenumber(rel, persistence)                                    \
	RelationSetNewRelfilenode(rel, persistence)
#define object_ownercheck(catalog, relid, role) pg_class_ownercheck(relid, role)

static inline AclResult
object_aclcheck(Oid catalog, Oid object, Oid role, AclMode mode)
{
	if (catalog == NamespaceRelationId)
		return pg_namespace_aclcheck(object, role, mode);
	if (catalog == DatabaseRelationId)
		return pg_database_aclcheck(object, role, mode);
	Assert(catalog == ForeignServerRelationId);
	return pg_foreign_server_aclcheck(object, role, mode);
}

#else

#include "varatt.h"

#define relation_locator(rel) (&(rel)->rd_locator)

#endif

/* An executor state whose range table holds just "rel", which is locked. */
static inline EState *
executor_state_for(Relation rel)
{
	EState *estate = CreateExecutorState();
	ParseState *pstate = make_parsestate(NULL);

	addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL, false, false);
#if PG_VERSION_NUM < 160000
	ExecInitRangeTable(estate, pstate->p_rtable);
#elif PG_VERSION_NUM < 180000
	ExecInitRangeTable(estate, pstate->p_rtable, pstate->p_rteperminfos);
#else
	ExecInitRangeTable(estate, pstate->p_rtable, pstate->p_rteperminfos,
					   bms_make_singleton(1));
#endif
	return estate;
}

/* Have the executor check a plan's tables with another role's privileges. */
static inline void
plan_check_as(PlannedStmt *plan, Oid role)
{
	ListCell *cell;

#if PG_VERSION_NUM < 160000
	foreach (cell, plan->rtable)
		lfirst_node(RangeTblEntry, cell)->checkAsUser = role;
#else
	foreach (cell, plan->permInfos)
		lfirst_node(RTEPermissionInfo, cell)->checkAsUser = role;
#endif
}

/* 17 */
#if PG_VERSION_NUM < 170000

#define HAVE_INFINITE_INTERVALS false
#define BGWORKER_BYPASS_ROLELOGINCHECK 0
#define WaitEventExtensionNew(name) PG_WAIT_EXTENSION
#define merge_clause_is_by_source(clause) ((void) (clause), false)
#define AmBackgroundWorkerProcess() IsBackgroundWorker
#define reindex_relation(statement, relid, flags, params)                                \
	reindex_relation(relid, flags, params)
#define index_insert_cleanup(index, info) ((void) 0)
#define vxid_proc_pid(vxid) backend_id_pid((vxid).backendId)

#include "storage/sinvaladt.h"

static inline int
backend_id_pid(BackendId id)
{
	PGPROC *proc = BackendIdGetProc(id);

	return proc ? proc->pid : 0;
}

/* Operator class options still travel in the IndexInfo. */
#define index_create(heap, name, id, parent, constraint, file, info, columns, am, space, \
					 collations, classes, class_options, options, targets, ...)          \
	((void) (class_options),                                                             \
	 index_create(heap, name, id, parent, constraint, file, info, columns, am, space,    \
				  collations, classes, options, __VA_ARGS__))

#define foreach_ptr(type, var, list)                                                     \
	for (type *var = NULL, *var##_once = (type *) 1; var##_once; var##_once = NULL)      \
		for (ForEachState var##_state = {(list), 0};                                     \
			 var##_state.i < list_length(var##_state.l) &&                               \
			 (var = lfirst(&var##_state.l->elements[var##_state.i]), true);              \
			 var##_state.i++)

#define foreach_oid(var, list)                                                           \
	for (Oid var = 0, var##_once = 1; var##_once; var##_once = 0)                        \
		for (ForEachState var##_state = {(list), 0};                                     \
			 var##_state.i < list_length(var##_state.l) &&                               \
			 (var = lfirst_oid(&var##_state.l->elements[var##_state.i]), true);          \
			 var##_state.i++)

#else

#include "storage/procarray.h"

#define HAVE_INFINITE_INTERVALS true
#define merge_clause_is_by_source(clause)                                                \
	((clause)->matchKind == MERGE_WHEN_NOT_MATCHED_BY_SOURCE)

static inline int
vxid_proc_pid(VirtualTransactionId vxid)
{
	PGPROC *proc = ProcNumberGetProc(vxid.procNumber);

	return proc ? proc->pid : 0;
}

#endif

/* 18 */
#if PG_VERSION_NUM < 180000

#define ExecutorRun(query, direction, count) ExecutorRun(query, direction, count, true)
#define ATTRIBUTE_GENERATED_VIRTUAL 'v'
#define build_generation_expression(rel, attnum) build_column_default(rel, attnum)
#define ExecRelGenVirtualNotNull(info, slot, estate, attnums) InvalidAttrNumber
#define ri_CheckConstraintExprs ri_ConstraintExprs
#define expand_generated_columns_in_expr(expression, rel, varno) (expression)
#define index_beginscan(heap, index, snapshot, instrument, keys, orderings)              \
	index_beginscan(heap, index, snapshot, keys, orderings)
#define pg_noreturn pg_attribute_noreturn()
#define swap_frozen_counts(a, b) ((void) 0)
#define column_is_never_null(rel, index) (TupleDescAttr((rel)->rd_att, index)->attnotnull)
#define INDEX_CONSTR_CREATE_WITHOUT_OVERLAPS 0

static inline TupleDesc
CreateTupleDescTruncatedCopy(TupleDesc desc, int count)
{
	TupleDesc copy = CreateTupleDescCopy(desc);

	copy->natts = count;
	return copy;
}

#else

#define swap_frozen_counts(a, b) SWAP(int32, (a)->relallfrozen, (b)->relallfrozen)
#define column_is_never_null(rel, index)                                                 \
	(TupleDescCompactAttr((rel)->rd_att, index)->attnullability == ATTNULLABLE_VALID)

#endif

#endif
