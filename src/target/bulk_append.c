/*
 * bulk_append.c
 *		Appending to a plain table a page at a time, as COPY does and INSERT cannot.
 *
 * It serves only where nothing could tell the difference: no triggers, policies or
 * rules, and no column left to compute.  The caller has checked the privileges.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/tupconvert.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "target/apply.h"
#include "util/progress.h"

#define ROWS_AT_ONCE 500

typedef struct Appender
{
	ResultRelInfo *info;
	EState *estate;
	BulkInsertState state;
	TupleTableSlot *slots[ROWS_AT_ONCE];
	int count;
} Appender;

/* Such a check could read the table, and would miss the rows that wait in our slots. */
static bool
has_volatile_check(const TupleConstr *constraints)
{
	for (int i = 0; constraints && i < constraints->num_check; i++)
		if (contain_volatile_functions(stringToNode(constraints->check[i].ccbin)))
			return true;
	return false;
}

/* The work table's column for each of the target's; NULL if the target is not plain. */
static AttrMap *
map_if_plain(Relation target, Relation work)
{
	AttrMap *map = make_attrmap(target->rd_att->natts);
	int mapped = 0;

	if (target->rd_rel->relkind != RELKIND_RELATION ||
		target->rd_rel->relam != HEAP_TABLE_AM_OID || target->rd_rel->relrowsecurity ||
		target->trigdesc != NULL || target->rd_rules != NULL ||
		has_volatile_check(target->rd_att->constr))
		return NULL;
	for (int i = 0; i < map->maplen; i++)
	{
		Form_pg_attribute column = TupleDescAttr(target->rd_att, i);
		int attnum;

		if (column->attisdropped)
			continue;
		attnum = attnameAttNum(work, NameStr(column->attname), false);
		if (attnum == InvalidAttrNumber || column->attgenerated ||
			TupleDescAttr(work->rd_att, attnum - 1)->atttypid != column->atttypid ||
			TupleDescAttr(work->rd_att, attnum - 1)->atttypmod != column->atttypmod)
			return NULL;
		map->attnums[i] = (AttrNumber) attnum;
		mapped++;
	}
	return mapped == work->rd_att->natts ? map : NULL;
}

static void
flush(Appender *appender)
{
	MemoryContext old = MemoryContextSwitchTo(GetPerTupleMemoryContext(appender->estate));

	table_multi_insert(appender->info->ri_RelationDesc, appender->slots, appender->count,
					   appender->estate->es_output_cid, 0, appender->state);
	MemoryContextSwitchTo(old);
	for (int i = 0; i < appender->count; i++)
	{
		ResetPerTupleExprContext(appender->estate);
		if (appender->info->ri_NumIndices > 0)
			ExecInsertIndexTuples(appender->info, appender->slots[i], appender->estate,
								  false, false, NULL, NIL, false);
	}
	appender->count = 0;
	progress_beat();
}

static void
append(Appender *appender, AttrMap *map, TupleTableSlot *row)
{
	Relation target = appender->info->ri_RelationDesc;
	TupleTableSlot **slot = &appender->slots[appender->count++];

	if (*slot == NULL)
		*slot = table_slot_create(target, &appender->estate->es_tupleTable);
	ExecMaterializeSlot(execute_attr_map_slot(map, row, *slot));
	(*slot)->tts_tableOid = RelationGetRelid(target);

	ResetPerTupleExprContext(appender->estate);
	if (target->rd_att->constr != NULL)
		ExecConstraints(appender->info, *slot, appender->estate);
	if (target->rd_rel->relispartition)
		ExecPartitionCheck(appender->info, *slot, appender->estate, true);
	if (appender->count == ROWS_AT_ONCE)
		flush(appender);
}

static int64
append_span(Relation target, Relation work, AttrMap *map, RowSpan span)
{
	Appender appender = {makeNode(ResultRelInfo), executor_state_for(target),
						 GetBulkInsertState()};
	TableScanDesc rows = row_span_scan(work, span);
	TupleTableSlot *row = table_slot_create(work, &appender.estate->es_tupleTable);
	int64 count = 0;

	appender.estate->es_snapshot = GetActiveSnapshot();
	appender.estate->es_output_cid = GetCurrentCommandId(true);
	InitResultRelInfo(appender.info, target, 1, NULL, 0);
	ExecOpenIndices(appender.info, false);
	for (; table_scan_getnextslot_tidrange(rows, ForwardScanDirection, row); count++)
		append(&appender, map, row);
	flush(&appender);

	FreeBulkInsertState(appender.state);
	ExecResetTupleTable(appender.estate->es_tupleTable, false);
	table_endscan(rows);
	ExecCloseIndices(appender.info);
	FreeExecutorState(appender.estate);
	return count;
}

/* What bulk_append() needs, or NULL if it cannot serve. */
AttrMap *
bulk_append_map(const Portion *portion)
{
	Relation target, work;
	AttrMap *map;

	if (portion->statement->verb != VERB_INSERT || portion->left_out != NIL)
		return NULL;
	target = table_open(portion->statement->target, RowExclusiveLock);
	work = table_open(portion->work, AccessShareLock);
	map = map_if_plain(target, work);
	table_close(work, NoLock);
	table_close(target, NoLock);
	return map;
}

/* Returns the number of rows. */
int64
bulk_append(const Portion *portion, AttrMap *map, RowSpan span)
{
	Relation target = table_open(portion->statement->target, NoLock);
	Relation work = table_open(portion->work, NoLock);
	int64 count;

	PushActiveSnapshot(GetTransactionSnapshot());
	count = append_span(target, work, map, span);
	PopActiveSnapshot();
	table_close(work, NoLock);
	table_close(target, NoLock);
	return count;
}
