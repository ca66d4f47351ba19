/*
 * owner.c
 *		Who may run loads.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "utils/syscache.h"

#include "catalog/store.h"
#include "compat.h"
#include "util/fault.h"
#include "worker/owner.h"

/* Why workers cannot act as this role, or NULL. */
ErrorData *
owner_obstacle(Oid role)
{
	HeapTuple tuple = SearchSysCacheCopy1(AUTHOID, ObjectIdGetDatum(role));
	Form_pg_authid form;
	const char *name;

	if (!HeapTupleIsValid(tuple))
		return fault_make(ERRCODE_UNDEFINED_OBJECT, "the job's owner was dropped",
						  "Cancel the job.");
	form = (Form_pg_authid) GETSTRUCT(tuple);
	name = quote_identifier(NameStr(form->rolname));

	if (object_aclcheck(NamespaceRelationId, get_namespace_oid(CATALOG_SCHEMA, false),
						role, ACL_USAGE) != ACLCHECK_OK)
		return fault_make(ERRCODE_INSUFFICIENT_PRIVILEGE,
						  "permission denied for schema " CATALOG_SCHEMA,
						  psprintf("GRANT USAGE ON SCHEMA " CATALOG_SCHEMA
								   " TO %s lets it run loads.",
								   name));
	if (!form->rolcanlogin && BGWORKER_BYPASS_ROLELOGINCHECK == 0)
		return fault_make(
			ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION,
			psprintf("role %s is not permitted to log in", name),
			"Workers connect as the job's owner, which needs LOGIN before PostgreSQL 17.");
	if (object_aclcheck(DatabaseRelationId, MyDatabaseId, role, ACL_CONNECT) !=
		ACLCHECK_OK)
		return fault_make(ERRCODE_INSUFFICIENT_PRIVILEGE,
						  psprintf("role %s may not connect to this database", name),
						  "Workers connect as the job's owner; grant it CONNECT.");
	return NULL;
}

void
owner_check(Oid role)
{
	ErrorData *error = owner_obstacle(role);

	if (error != NULL)
		ThrowErrorData(error);
}
