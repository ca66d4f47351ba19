/*
 * access.c
 *		The checks at the door of each SQL function.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "api/access.h"
#include "catalog/store.h"
#include "catalog/table.h"
#include "catalog/task.h"
#include "compat.h"
#include "util/sql.h"
#include "worker/registry.h"

void
access_require_supervisor(void)
{
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("loads cannot run on a standby"),
				errhint("Call this on the primary."));
	if (!registry_is_available())
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("bulkload is not preloaded"),
			errhint("Add bulkload to shared_preload_libraries and restart the server."));
}

void
access_require_writable(const char *function)
{
	access_require_supervisor();
	PreventCommandIfReadOnly(function);
}

/*
 * Names are stored and compared as text, so they must be quoted as the workers do it.
 * Returns the level to give AtEOXact_GUC().
 */
int
access_quote_plainly(void)
{
	int level = NewGUCNestLevel();

	scope_set("quote_all_identifiers", "off");
	return level;
}

void
access_check_job(const Job *job)
{
	if (!has_privs_of_role(GetUserId(), job->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of job " INT64_FORMAT, job->id),
				errhint("Ask the role that started it, or a superuser."));
}

/* The job that a function's first argument names. */
Job *
access_job(FunctionCallInfo fcinfo)
{
	Job *job;

	(void) LookupExplicitNamespace(CATALOG_SCHEMA, false); /* checks USAGE */
	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("job_id must not be null"),
				errhint("bulkload.jobs lists the jobs."));
	if ((job = job_get(PG_GETARG_INT64(0))) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("job " INT64_FORMAT " does not exist", PG_GETARG_INT64(0)),
				errhint("bulkload.jobs lists the jobs."));
	access_check_job(job);
	return job;
}

/* Stop a job's processes for the rest of the transaction; returns it as it is then. */
Job *
access_take_job(const Job *job)
{
	int64 job_id = job->id;
	Job *taken;

	registry_hold_job(job);
	if ((taken = job_lock(job_id)) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("job " INT64_FORMAT " does not exist", job_id));
	task_release_running(job_id);
	table_renumber_servers(job_id);
	return taken;
}
