/*
 * role_id.c
 *		The type of a job's owner.
 *
 * Like regrole, it is stored as an OID and dumped as a name.  Unlike regrole, it
 * lets a dump be restored where that role is missing, and never passes a dropped
 * role's OID to a cluster in which it may be somebody else's.  Such a job then
 * belongs to nobody.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/acl.h"

PG_FUNCTION_INFO_V1(bulkload_role_id_in);
PG_FUNCTION_INFO_V1(bulkload_role_id_out);

Datum
bulkload_role_id_in(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(get_role_oid(PG_GETARG_CSTRING(0), true));
}

Datum
bulkload_role_id_out(PG_FUNCTION_ARGS)
{
	char *name = GetUserNameFromId(PG_GETARG_OID(0), true);

	PG_RETURN_CSTRING(name ? name : pstrdup(""));
}
