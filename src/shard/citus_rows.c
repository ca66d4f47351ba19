/*
 * citus_rows.c
 *		Changing single rows of a Citus table, for "follow".
 *
 * A row that was found is named by its primary key, which includes the distribution
 * column, so each statement goes to one shard.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "compat.h"
#include "shard/shard.h"
#include "util/names.h"

struct CitusRows
{
	TupleDesc desc;
	char *name;
	List *key;	   /* numbers of the primary key's columns */
	List *written; /* and of those that take values */

	MemoryContext context; /* reset for each change */
	TupleTableSlot *found;
	SqlArg *args; /* of the statement that is being written */
	int nargs;
};

/* NULL unless Citus manages the table.  It lasts as long as the current memory context.
 */
CitusRows *
citus_rows_open(Relation target)
{
	Oid relid = RelationGetRelid(target);
	Bitmapset *key;
	CitusRows *rows;

	if (!citus_manages(relid))
		return NULL;
	if ((key = RelationGetIndexAttrBitmap(target, INDEX_ATTR_BITMAP_PRIMARY_KEY)) == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the target has no primary key"),
				errhint("Add one, then resume the job."));
	citus_settle(relid);
	citus_enlist(relid);

	rows = palloc0(sizeof(CitusRows));
	rows->desc = CreateTupleDescCopyConstr(target->rd_att);
	rows->name = relation_name(relid);
	rows->context = AllocSetContextCreate(CurrentMemoryContext, "bulkload citus row",
										  ALLOCSET_DEFAULT_SIZES);
	rows->found = MakeSingleTupleTableSlot(rows->desc, &TTSOpsVirtual);
	rows->args = palloc(sizeof(SqlArg) * rows->desc->natts * 2);
	for (int attnum = 1; attnum <= rows->desc->natts; attnum++)
	{
		Form_pg_attribute column = TupleDescAttr(rows->desc, attnum - 1);

		if (bms_is_member(attnum - FirstLowInvalidHeapAttributeNumber, key))
			rows->key = lappend_int(rows->key, attnum);
		if (!column->attisdropped && !column->attgenerated)
			rows->written = lappend_int(rows->written, attnum);
	}
	return rows;
}

static const char *
column_name(const CitusRows *rows, int attnum)
{
	return quote_identifier(NameStr(TupleDescAttr(rows->desc, attnum - 1)->attname));
}

static char *
parameter(CitusRows *rows, TupleTableSlot *row, int attnum)
{
	SqlArg *arg = &rows->args[rows->nargs++];

	arg->type = TupleDescAttr(rows->desc, attnum - 1)->atttypid;
	arg->value = slot_getattr(row, attnum, &arg->isnull);
	return psprintf("$%d", rows->nargs);
}

static char *
matching(CitusRows *rows, TupleTableSlot *row, const List *attnums)
{
	StringInfoData condition;
	ListCell *cell;

	initStringInfo(&condition);
	foreach (cell, attnums)
	{
		int attnum = lfirst_int(cell);
		Oid type = TupleDescAttr(rows->desc, attnum - 1)->atttypid;

		if (condition.len > 0)
			appendStringInfoString(&condition, " AND ");
		if (slot_attisnull(row, attnum))
			appendStringInfo(&condition, "%s IS NULL", column_name(rows, attnum));
		else
			generate_operator_clause(&condition, column_name(rows, attnum), type,
									 lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr,
									 parameter(rows, row, attnum), type);
	}
	return condition.data;
}

static void
run(CitusRows *rows, const char *sql)
{
	shard_run(sql, rows->args, rows->nargs);
	rows->nargs = 0;
}

static void
insert_row(CitusRows *rows, TupleTableSlot *row)
{
	List *names = NIL;
	List *values = NIL;
	ListCell *cell;

	foreach (cell, rows->written)
	{
		names = lappend(names, pstrdup(column_name(rows, lfirst_int(cell))));
		values = lappend(values, parameter(rows, row, lfirst_int(cell)));
	}
	run(rows, psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s)",
					   rows->name, names_join(names, ", "), names_join(values, ", ")));
}

void
citus_rows_insert(CitusRows *rows, TupleTableSlot *row)
{
	MemoryContext old = MemoryContextSwitchTo(rows->context);

	insert_row(rows, row);
	MemoryContextSwitchTo(old);
	MemoryContextReset(rows->context);
}

bool
citus_rows_find(CitusRows *rows, const List *attnums, TupleTableSlot *wanted)
{
	MemoryContext old;
	List *found;
	char *sql;

	MemoryContextReset(rows->context);
	old = MemoryContextSwitchTo(rows->context);
	sql =
		psprintf("SELECT * FROM %s WHERE %s LIMIT 1", rows->name,
				 matching(rows, wanted,
						  list_difference_int(rows->key, attnums) ? attnums : rows->key));
	found = shard_select(sql, rows->args, rows->nargs);
	rows->nargs = 0;

	ExecClearTuple(rows->found);
	foreach_ptr (Row, row, found)
	{
		int position = 0;

		for (int i = 0; i < rows->desc->natts; i++)
			if (!(rows->found->tts_isnull[i] =
					  TupleDescAttr(rows->desc, i)->attisdropped))
				rows->found->tts_values[i] = heap_getattr(
					row->tuple, ++position, row->desc, &rows->found->tts_isnull[i]);
		ExecStoreVirtualTuple(rows->found);
	}
	MemoryContextSwitchTo(old);
	return found != NIL;
}

void
citus_rows_delete(CitusRows *rows)
{
	MemoryContext old = MemoryContextSwitchTo(rows->context);

	run(rows, psprintf("DELETE FROM %s WHERE %s", rows->name,
					   matching(rows, rows->found, rows->key)));
	MemoryContextSwitchTo(old);
}

/* No UPDATE may move a row to another shard or set an identity, so it is put in anew. */
void
citus_rows_update(CitusRows *rows, TupleTableSlot *row, const bool *keeps)
{
	MemoryContext old = MemoryContextSwitchTo(rows->context);

	for (int i = 0; i < rows->desc->natts; i++)
		if (keeps[i])
		{
			row->tts_values[i] = rows->found->tts_values[i];
			row->tts_isnull[i] = rows->found->tts_isnull[i];
		}
	citus_rows_delete(rows);
	insert_row(rows, row);
	MemoryContextSwitchTo(old);
}
