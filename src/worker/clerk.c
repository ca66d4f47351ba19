/*
 * clerk.c
 *		A short-lived process that sees to one database on the supervisor's behalf.
 *
 * It is how jobs are found again after a restart.  It runs as a superuser, and so
 * runs nobody's code.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/guc.h"

#include "catalog/event.h"
#include "settings.h"
#include "util/fault.h"
#include "worker/control.h"
#include "worker/owner.h"
#include "worker/process.h"
#include "worker/registry.h"

#define SOON_MS 5000
#define HOURLY_MS (60 * 60 * 1000L)

/* A job that filled a disk resumes once this much more is free. */
#define ROOM_TO_RESUME (INT64CONST(16) * 1024 * 1024)

PGDLLEXPORT void bulkload_clerk_main(Datum argument);

static void
record_notices(void)
{
	for (Notice *notice = shared->notices; notice < shared->notices + MAX_NOTICES;
		 notice++)
	{
		Notice copy;

		LWLockAcquire(shared->lock, LW_EXCLUSIVE);
		copy = *notice;
		if (copy.database == MyDatabaseId)
			notice->to_record = false;
		LWLockRelease(shared->lock);

		/* The supervisor has no encoding, and may have cut a character in two. */
		if (copy.to_record && copy.database == MyDatabaseId)
		{
			copy.message[pg_encoding_verifymbstr(GetDatabaseEncoding(), copy.message,
												 (int) strlen(copy.message))] = '\0';
			event_insert(copy.job_id, copy.kind, copy.message, copy.detail);
		}
	}
}

/* Returns whether the job needs looking at again soon. */
static bool
see_to_job(Job *job)
{
	ErrorData *error;

	if (job->state == JOB_FAILED && job->free_space >= 0)
	{
		if (control_free_space() < job->free_space + ROOM_TO_RESUME)
			return true;
		if ((job = job_lock(job->id)) != NULL && job->state == JOB_FAILED)
			control_resume(job, "there is room on the disk again");
	}
	else if (job_is_runnable(job) && (error = owner_obstacle(job->owner)) != NULL)
	{
		registry_hold_job(job);
		if ((job = job_lock(job->id)) != NULL && job_is_runnable(job))
			control_fail(job, error);
	}
	else if (job_is_runnable(job))
		return !registry_add_job(job);
	return false;
}

void
bulkload_clerk_main(Datum argument)
{
	long next_visit = Max(Min(settings.history_retention * 1000L, HOURLY_MS), SOON_MS);
	Work *work;

	process_begin();
	SetConfigOption("search_path", "pg_catalog, pg_temp", PGC_SUSET, PGC_S_OVERRIDE);

	/* Other databases are waiting.  After an error, the supervisor sends us again. */
	SetConfigOption("lock_timeout", "5s", PGC_SUSET, PGC_S_OVERRIDE);

	transaction_begin();
	progress_activity("looking for jobs");
	record_notices();
	foreach_ptr (Job, job, job_list_unfinished())
	{
		transaction_next();
		if (see_to_job(job))
			next_visit = SOON_MS;
	}
	transaction_next();
	job_purge_history();
	transaction_next();

	progress_activity("dropping work tables");
	while ((work = work_take_abandoned()) != NULL)
	{
		control_drop_work(work);
		transaction_next();
	}
	transaction_commit();

	registry_request_visit(next_visit);
	process_exit(true);
}
