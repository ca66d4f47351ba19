/*
 * export.c
 *		The functions that a target calls on its source, for the transport "native".
 */
#include "postgres.h"

#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "utils/array.h"
#include "utils/builtins.h"

#include "compat.h"
#include "source/native.h"

PG_FUNCTION_INFO_V1(bulkload_export);
PG_FUNCTION_INFO_V1(bulkload_export_format);

Datum
bulkload_export(PG_FUNCTION_ARGS)
{
	ArrayIterator names = array_create_iterator(PG_GETARG_ARRAYTYPE_P(3), 0, NULL);
	List *columns = NIL;
	Datum name;
	bool isnull;

	/* Only in the midst of a COPY does a client expect our messages. */
	if (whereToSendOutput != DestRemote || ActivePortal == NULL ||
		ActivePortal->commandTag != CMDTAG_COPY)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("bulkload_export() works only inside COPY ... TO STDOUT"),
				errhint("bulkload_start() on the target calls it for you."));

	while (array_iterate(names, &name, &isnull))
		columns = lappend(columns, isnull ? NULL : TextDatumGetCString(name));
	PG_RETURN_INT64(
		native_export(PG_GETARG_OID(0), PG_GETARG_INT64(1), PG_GETARG_INT64(2), columns,
					  text_to_cstring(PG_GETARG_TEXT_PP(4)),
					  text_to_cstring(PG_GETARG_TEXT_PP(5)), PG_GETARG_INT64(6)));
}

Datum
bulkload_export_format(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(native_format()));
}
