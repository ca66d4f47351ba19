/*
 * owner.c
 *		Who may run loads.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "utils/syscache.h"

#include "catalog/store.h"
#include "catalog/stream.h"
#include "compat.h"
#include "source/foreign.h"
#include "util/fault.h"
#include "util/json.h"
#include "worker/owner.h"

static ErrorData *
missing_grant(Oid role)
{
	if (object_aclcheck(NamespaceRelationId, get_namespace_oid(CATALOG_SCHEMA, false),
						role, ACL_USAGE) == ACLCHECK_OK)
		return NULL;
	return fault_make(
		ERRCODE_INSUFFICIENT_PRIVILEGE, "permission denied for schema " CATALOG_SCHEMA,
		psprintf("GRANT USAGE ON SCHEMA " CATALOG_SCHEMA " TO %s lets it run loads.",
				 quote_identifier(GetUserNameFromId(role, false))));
}

/* Why workers cannot act as this role, or NULL. */
ErrorData *
owner_obstacle(Oid role)
{
	HeapTuple tuple = SearchSysCacheCopy1(AUTHOID, ObjectIdGetDatum(role));
	Form_pg_authid form;
	const char *name;
	ErrorData *error;

	if (!HeapTupleIsValid(tuple))
		return fault_make(ERRCODE_UNDEFINED_OBJECT, "the job's owner was dropped",
						  "Cancel the job.");
	form = (Form_pg_authid) GETSTRUCT(tuple);
	name = quote_identifier(NameStr(form->rolname));

	if ((error = missing_grant(role)) != NULL)
		return error;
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

static void
raise_any(ErrorData *error)
{
	if (error != NULL)
		ThrowErrorData(error);
}

/* May the role use bulkload at all? */
void
owner_check_grant(Oid role)
{
	raise_any(missing_grant(role));
}

/* And can a job run as that role? */
void
owner_check(Oid role)
{
	raise_any(owner_obstacle(role));
}

/* May the current role read what the table's plan reads?  Its source must exist. */
void
owner_check_source(const JobTable *table)
{
	foreign_check_readable(table->source);
	if (json_get(table->options, "partitions") != NULL)
		foreign_check_server_usage(table->server, "partitions");
}

/*
 * For a leader that begins.  Tasks find their tables by OID, and so would not notice
 * all that has been revoked since the call.  A table that is gone is theirs to report.
 */
void
owner_check_job(const Job *job)
{
	bool follows = stream_get(job->id) != NULL;

	owner_check(job->owner);
	foreach_ptr (JobTable, table, table_list(job->id))
	{
		if ((follows || table->step <= STEP_READING) && get_rel_name(table->source))
			owner_check_source(table);
		if (follows || table->step < STEP_FINISHING)
			(void) LookupExplicitNamespace(table->target_schema, true); /* checks USAGE */
	}
}
