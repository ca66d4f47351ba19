/*
 * access.c
 *		The checks at the door of each SQL function.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "tcop/utility.h"
#include "utils/guc.h"

#include "api/access.h"
#include "catalog/table.h"
#include "catalog/task.h"
#include "compat.h"
#include "util/scope.h"
#include "worker/owner.h"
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

static Job *
existing(Job *job, int64 job_id)
{
	if (job == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("job " INT64_FORMAT " does not exist", job_id),
				errhint("bulkload.jobs lists the jobs."));
	return job;
}

/* The job that a function's first argument names. */
Job *
access_job(FunctionCallInfo fcinfo)
{
	Job *job;

	owner_check_grant(GetUserId());
	if (PG_ARGISNULL(0))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("job_id must not be null"),
				errhint("bulkload.jobs lists the jobs."));
	job = existing(job_get(PG_GETARG_INT64(0)), PG_GETARG_INT64(0));
	access_check_job(job);
	return job;
}

/* Lock a job's row for the rest of the transaction; returns it as it is then. */
Job *
access_lock_job(const Job *job)
{
	return existing(job_lock(job->id), job->id);
}

/* Likewise, and stop its processes for as long. */
Job *
access_take_job(const Job *job)
{
	Job *taken;

	registry_hold_job(job);
	taken = access_lock_job(job);
	task_release_running(job->id);
	table_renumber_servers(job->id);
	return taken;
}
