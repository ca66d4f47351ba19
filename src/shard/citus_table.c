/*
 * citus_table.c
 *		The LiveTable of a Citus table, for "follow".
 *
 * A row that was found is named by its primary key, which includes the distribution
 * column, so each statement goes to one shard.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/memutils.h"

#include "compat.h"
#include "shard/shard.h"
#include "target/compare.h"
#include "util/names.h"

typedef struct CitusTable
{
	LiveTable base;
	TupleDesc desc;
	char *name;
	List *key;		/* numbers of the primary key's columns */
	List *written;	/* of those that take values */
	List *settable; /* and of those among them that an UPDATE may set */

	MemoryContext context; /* of "found" */
	TupleTableSlot *found;
	SqlArg *args; /* of the statement that is being written */
	int nargs;
} CitusTable;

static const char *
column_name(const CitusTable *table, int attnum)
{
	return quote_identifier(NameStr(TupleDescAttr(table->desc, attnum - 1)->attname));
}

static char *
parameter(CitusTable *table, TupleTableSlot *row, int attnum)
{
	SqlArg *arg = &table->args[table->nargs++];

	arg->type = TupleDescAttr(table->desc, attnum - 1)->atttypid;
	arg->value = slot_getattr(row, attnum, &arg->isnull);
	return psprintf("$%d", table->nargs);
}

static char *
matching(CitusTable *table, TupleTableSlot *row, const List *attnums)
{
	List *conditions = NIL;
	ListCell *cell;

	foreach (cell, attnums)
	{
		int attnum = lfirst_int(cell);
		const char *column = column_name(table, attnum);

		conditions = lappend(conditions,
							 slot_attisnull(row, attnum) ?
								 psprintf("%s IS NULL", column) :
								 equality_text(column, parameter(table, row, attnum),
											   TupleDescAttr(table->desc, attnum - 1)));
	}
	return names_join(conditions, " AND ");
}

static void
run(CitusTable *table, const char *sql)
{
	shard_run(sql, table->args, table->nargs);
	table->nargs = 0;
}

static void
citus_insert(LiveTable *base, TupleTableSlot *row)
{
	CitusTable *table = (CitusTable *) base;
	List *names = NIL;
	List *values = NIL;
	ListCell *cell;

	foreach (cell, table->written)
	{
		names = lappend(names, pstrdup(column_name(table, lfirst_int(cell))));
		values = lappend(values, parameter(table, row, lfirst_int(cell)));
	}
	run(table, psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE VALUES (%s)",
						table->name, names_join(names, ", "), names_join(values, ", ")));
}

/* "row" lacks the dropped columns. */
static void
store_found(CitusTable *table, const Row *row)
{
	TupleTableSlot *found = table->found;
	int position = 0;

	for (int i = 0; i < table->desc->natts; i++)
	{
		found->tts_isnull[i] = true;
		if (!TupleDescAttr(table->desc, i)->attisdropped)
			found->tts_values[i] =
				heap_getattr(row->tuple, ++position, row->desc, &found->tts_isnull[i]);
	}
	ExecStoreVirtualTuple(found);
}

static bool
citus_find(LiveTable *base, const List *attnums, TupleTableSlot *wanted, bool lock)
{
	CitusTable *table = (CitusTable *) base;
	const List *known = list_difference_int(table->key, attnums) ? attnums : table->key;
	char *sql = psprintf("SELECT * FROM %s WHERE %s LIMIT 1", table->name,
						 matching(table, wanted, known));
	MemoryContext old;
	List *rows;

	ExecClearTuple(table->found);
	MemoryContextReset(table->context);
	old = MemoryContextSwitchTo(table->context);
	rows = shard_select(sql, table->args, table->nargs);
	table->nargs = 0;
	if (rows != NIL)
		store_found(table, linitial(rows));
	MemoryContextSwitchTo(old);
	return rows != NIL;
}

static void
citus_remove(LiveTable *base)
{
	CitusTable *table = (CitusTable *) base;

	run(table, psprintf("DELETE FROM %s WHERE %s", table->name,
						matching(table, table->found, table->key)));
}

static void
citus_update(LiveTable *base, TupleTableSlot *row, const bool *keeps)
{
	CitusTable *table = (CitusTable *) base;
	List *changed = NIL;
	List *assignments = NIL;
	ListCell *cell;

	foreach (cell, table->written)
	{
		int i = lfirst_int(cell) - 1;

		if (keeps[i])
		{
			row->tts_values[i] = table->found->tts_values[i];
			row->tts_isnull[i] = table->found->tts_isnull[i];
		}
		else if (!same_image(table->found, i, row, i))
			changed = lappend_int(changed, i + 1);
	}

	if (list_difference_int(changed, table->settable) != NIL)
	{
		citus_remove(base);
		citus_insert(base, row);
		return;
	}
	foreach (cell, changed)
		assignments =
			lappend(assignments, psprintf("%s = %s", column_name(table, lfirst_int(cell)),
										  parameter(table, row, lfirst_int(cell))));
	if (assignments != NIL)
		run(table, psprintf("UPDATE %s SET %s WHERE %s", table->name,
							names_join(assignments, ", "),
							matching(table, table->found, table->key)));
}

static void
citus_close(LiveTable *base)
{
	table_close(base->root, NoLock);
}

/* No UPDATE may move a row to another shard, or set an identity that is ALWAYS. */
static void
sort_columns(CitusTable *table)
{
	for (int attnum = 1; attnum <= table->desc->natts; attnum++)
	{
		Form_pg_attribute column = TupleDescAttr(table->desc, attnum - 1);

		if (column->attisdropped || column->attgenerated)
			continue;
		table->written = lappend_int(table->written, attnum);
		if (!list_member_int(table->key, attnum) &&
			column->attidentity != ATTRIBUTE_IDENTITY_ALWAYS)
			table->settable = lappend_int(table->settable, attnum);
	}
}

LiveTable *
citus_table_open(Oid target)
{
	CitusTable *table = palloc0(sizeof(CitusTable));
	Relation root = table_open(target, RowExclusiveLock);

	shard_check_followed(target);
	citus_settle(target);
	citus_enlist(target);

	table->base = (LiveTable){.root = root,
							  .insert = citus_insert,
							  .find = citus_find,
							  .update = citus_update,
							  .remove = citus_remove,
							  .close = citus_close};
	table->desc = CreateTupleDescCopyConstr(root->rd_att);
	table->name = relation_name(target);
	table->context = AllocSetContextCreate(CurrentMemoryContext, "bulkload citus row",
										   ALLOCSET_DEFAULT_SIZES);
	table->found = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	table->args = palloc(sizeof(SqlArg) * table->desc->natts);
	table->key = shard_primary_key(target);
	sort_columns(table);
	return &table->base;
}
