/*
 * fdw_reader.c
 *		The transport "fdw": a scan of the foreign table, through its wrapper.
 *
 * The caller may have a subtransaction open between rows.  The scan outlasts that, so
 * it runs under the resource owner that it began with.
 */
#include "postgres.h"

#include "utils/resowner.h"

#include "compat.h"
#include "source/foreign.h"
#include "source/mysql.h"
#include "source/reader.h"
#include "util/names.h"
#include "util/progress.h"
#include "util/sql.h"

typedef struct FdwReader
{
	Reader base;
	const RowFormat *format;
	QueryDesc *query;
	ResourceOwner owner;
	Range range;
	int64 limit;
	int64 rows;
	bool is_mysql;
	int64 count_before;
	Datum *values;
	bool *nulls;
} FdwReader;

/* Conditions are written for any server to read, so this one must read them so too. */
static PlannedStmt *
plan_portably(const char *sql)
{
	Scope scope = scope_enter_portable();
	PlannedStmt *plan = sql_plan(sql_analyze(sql, NULL, 0), sql);

	scope_leave(scope);
	mysql_amend_query(plan);
	return plan;
}

/* Like sql_select(), for a query on one foreign table, read as a load reads it. */
List *
fdw_select(const char *sql)
{
	Scope scope = scope_enter_portable();
	List *rows = sql_rows(sql_begin(plan_portably(sql), sql, NULL, 0, 0), 0);

	scope_leave(scope);
	return rows;
}

/* For an aggregate, whose one row mysql_fdw drops if the connection is lost just then. */
Row *
fdw_row(const char *sql)
{
	List *rows = fdw_select(sql);

	if (rows == NIL)
		ereport(
			ERROR, errcode(ERRCODE_FDW_UNABLE_TO_CREATE_EXECUTION),
			errmsg("the wrapper returned no row"), errdetail("The query was: %s.", sql),
			errhint(
				"Check the connection, and the types of the foreign table's columns."));
	return linitial(rows);
}

int64
fdw_count(const Range *range)
{
	return row_int(fdw_row(range_select(range, "count(*)", -1)), "count");
}

/* The wrapper's own guess at the size of its rows. */
int64
fdw_estimate_bytes(const Range *range)
{
	Plan *plan = plan_portably(range_select(range, "*", -1))->planTree;

	return (int64) (plan->plan_rows * Max(plan->plan_width, 1));
}

/* Does the wrapper leave all of the range's condition to the source? */
bool
fdw_pushes_down(const Range *range)
{
	Plan *plan = plan_portably(range_select(range, "*", -1))->planTree;

	return IsA(plan, ForeignScan) && plan->qual == NIL;
}

/* For a caller that wants no more rows, and has not seen the end. */
void
fdw_reader_close(Reader *base)
{
	FdwReader *reader = (FdwReader *) base;
	ResourceOwner caller = CurrentResourceOwner;

	CurrentResourceOwner = reader->owner;
	sql_end(reader->query);
	CurrentResourceOwner = caller;
	if (reader->is_mysql)
		mysql_check_zero_bytes(&reader->range, reader->format);
}

static HeapTuple
fdw_reader_next(Reader *base)
{
	FdwReader *reader = (FdwReader *) base;
	ResourceOwner caller = CurrentResourceOwner;
	TupleTableSlot *slot;
	TupleDesc desc = reader->format->desc;
	MemoryContext old;
	HeapTuple tuple;

	CurrentResourceOwner = reader->owner;
	slot = sql_next(reader->query);
	CurrentResourceOwner = caller;
	if (slot == NULL)
	{
		fdw_reader_close(base);
		if (reader->is_mysql && reader->rows != reader->limit)
			mysql_check_row_count(&reader->range, reader->format, reader->rows,
								  reader->count_before);
		return NULL;
	}

	slot_getallattrs(slot);
	for (int i = 0, sent = 0; i < desc->natts; i++)
	{
		reader->nulls[i] = true;
		if (reader->format->columns[i].travel == TRAVEL_NONE)
			continue;
		reader->values[i] = slot->tts_values[sent];
		reader->nulls[i] = slot->tts_isnull[sent++];
	}

	old = MemoryContextSwitchTo(GetPerTupleMemoryContext(reader->query->estate));
	tuple = heap_form_tuple(desc, reader->values, reader->nulls);
	MemoryContextSwitchTo(old);
	base->bytes += tuple->t_len;
	reader->rows++;
	progress_beat();
	return tuple;
}

Reader *
fdw_reader_open(Oid server, const RowFormat *format, const Range *range, int64 limit,
				bool is_retry)
{
	FdwReader *reader = palloc0(sizeof(FdwReader));
	List *columns = NIL;
	char *sql;

	for (int i = 0; i < format->desc->natts; i++)
		if (format->columns[i].travel != TRAVEL_NONE)
			columns = lappend(columns, remote_quote(format->columns[i].name));
	sql = range_select(range, names_join(columns, ", "), limit);
	progress_statement(sql);

	reader->base.next = fdw_reader_next;
	reader->format = format;
	reader->owner = CurrentResourceOwner;
	reader->range = *range;
	reader->limit = limit;
	reader->is_mysql = foreign_wrapper(server) == WRAPPER_MYSQL;
	reader->count_before = reader->is_mysql && is_retry ? fdw_count(range) : PG_INT64_MAX;
	reader->values = palloc(sizeof(Datum) * format->desc->natts);
	reader->nulls = palloc(sizeof(bool) * format->desc->natts);
	reader->query = sql_begin(plan_portably(sql), sql, NULL, 0, 0);
	return &reader->base;
}
