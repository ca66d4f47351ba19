/*
 * row.c
 *		The rows of a query's result, read by column name.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"

#include "compat.h"
#include "util/row.h"

typedef struct Value
{
	Oid type;
	Datum value;
	bool isnull;
} Value;

Row *
row_make(TupleDesc desc, HeapTuple tuple)
{
	Row *row = palloc(sizeof(Row));

	row->desc = desc;
	row->tuple = tuple;
	return row;
}

static Value
row_value(const Row *row, const char *column)
{
	int attnum = SPI_fnumber(row->desc, column);
	Value value;

	if (attnum <= 0)
		elog(ERROR, "result has no column \"%s\"", column);
	value.type = TupleDescAttr(row->desc, attnum - 1)->atttypid;
	value.value = heap_getattr(row->tuple, attnum, row->desc, &value.isnull);
	return value;
}

static int64
row_integer(const Row *row, const char *column, int64 if_null)
{
	Value value = row_value(row, column);

	if (value.isnull)
		return if_null;
	if (value.type == INT4OID)
		return DatumGetInt32(value.value);
	if (value.type != INT8OID)
		elog(ERROR, "column \"%s\" is not an integer", column);
	return DatumGetInt64(value.value);
}

int64
row_int(const Row *row, const char *column)
{
	return row_integer(row, column, 0);
}

int64
row_count(const Row *row, const char *column)
{
	return row_integer(row, column, -1);
}

Oid
row_oid(const Row *row, const char *column)
{
	Value value = row_value(row, column);

	return value.isnull ? InvalidOid : DatumGetObjectId(value.value);
}

bool
row_bool(const Row *row, const char *column)
{
	Value value = row_value(row, column);

	return !value.isnull && DatumGetBool(value.value);
}

char *
row_text(const Row *row, const char *column)
{
	Value value = row_value(row, column);
	Oid output;
	bool varlena;

	if (value.isnull)
		return NULL;
	getTypeOutputInfo(value.type, &output, &varlena);
	return OidOutputFunctionCall(output, value.value);
}

Jsonb *
row_json(const Row *row, const char *column)
{
	Value value = row_value(row, column);

	return value.isnull ? NULL : DatumGetJsonbPCopy(value.value);
}

bytea *
row_bytea(const Row *row, const char *column)
{
	Value value = row_value(row, column);

	return value.isnull ? NULL : DatumGetByteaP(value.value);
}

/* What "read" makes of each of the Rows. */
List *
rows_read(const List *rows, RowReader *read)
{
	List *items = NIL;

	foreach_ptr (Row, row, rows)
		items = lappend(items, read(row));
	return items;
}
