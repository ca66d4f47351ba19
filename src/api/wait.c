/*
 * wait.c
 *		bulkload_wait()
 */
#include "postgres.h"

#include "executor/spi.h"
#include "storage/condition_variable.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "api/access.h"
#include "api/wait.h"
#include "catalog/event.h"
#include "catalog/store.h"
#include "compat.h"
#include "util/fault.h"
#include "worker/registry.h"

PG_FUNCTION_INFO_V1(bulkload_wait);

#define LOOK_EVERY_MS 250

/* Progress is shown each second at first, and ever less often in a long wait. */
#define SHOW_FIRST_MS 1000
#define SHOW_LEAST_MS 60000

typedef struct Watch
{
	int64 job_id;
	TimestampTz began;
	TimestampTz deadline;
	TimestampTz next_line;
	int64 last_event;
} Watch;

static bool
is_summary(const Event *event)
{
	return strcmp(event->kind, "job_complete") == 0 ||
		   strcmp(event->kind, "job_following") == 0;
}

/* Failures are left for the error that ends the wait. */
static void
show_events(Watch *watch)
{
	foreach_ptr (Event, event, event_list(watch->job_id, watch->last_event))
	{
		watch->last_event = event->id;
		if (strcmp(event->kind, "job_failed") != 0 && !is_summary(event))
			ereport(NOTICE,
					errmsg("job " INT64_FORMAT ": %s", watch->job_id, event->message));
	}
}

static void
show_progress(Watch *watch, TimestampTz now)
{
	long waited = TimestampDifferenceMilliseconds(watch->began, now);

	if (now < watch->next_line)
		return;
	ereport(NOTICE, errmsg("job " INT64_FORMAT ": %s", watch->job_id,
						   job_progress_line(watch->job_id)));
	watch->next_line = TimestampTzPlusMilliseconds(
		now, Min(Max(waited / 20, SHOW_FIRST_MS), SHOW_LEAST_MS));
}

/* Of the job's latest end: loaded, or complete. */
static void
show_summary(int64 job_id)
{
	const Event *summary = NULL;

	foreach_ptr (Event, event, event_list(job_id, 0))
		if (is_summary(event))
			summary = event;
	if (summary != NULL)
		ereport(NOTICE, errmsg("job " INT64_FORMAT ": %s", job_id, summary->message),
				summary->detail ? errdetail_internal("%s", summary->detail) : 0);
}

static void
report_stop(const Job *job)
{
	ErrorData *error;

	if (job->state == JOB_PAUSED)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("job " INT64_FORMAT " is paused", job->id),
				errhint("bulkload_resume(" INT64_FORMAT ") lets it go on.", job->id));
	if (job->state == JOB_CANCELLED)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("job " INT64_FORMAT " was cancelled", job->id),
				errhint("Start a new one."));

	error = fault_from_json(job->error);
	error->message = psprintf("job " INT64_FORMAT " failed: %s", job->id, error->message);
	if (error->hint == NULL)
		error->hint = psprintf("Mend the cause and call bulkload_resume(" INT64_FORMAT
							   "), or give up with bulkload_cancel(" INT64_FORMAT ").",
							   job->id, job->id);
	ThrowErrorData(error);
}

static JobState
look(Watch *watch)
{
	TimestampTz now = GetCurrentTimestamp();
	Job *job = catalog_lock(true) == CATALOG_READY ? job_get(watch->job_id) : NULL;

	if (job == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("job " INT64_FORMAT " no longer exists", watch->job_id));
	if (job->state == JOB_COMPLETE || job->state == JOB_FOLLOWING)
		return job->state;
	if (!job_is_runnable(job))
		report_stop(job);
	if (now >= watch->deadline)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("timed out waiting for job " INT64_FORMAT, job->id),
				errhint("The job goes on; wait again, or see bulkload.jobs."));
	show_events(watch);
	show_progress(watch, now);
	return job->state;
}

/*
 * For a procedure whose second argument is a timeout: connects to SPI, and returns
 * the deadline.
 */
TimestampTz
wait_begin(FunctionCallInfo fcinfo, const char *procedure)
{
	if (fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		castNode(CallContext, fcinfo->context)->atomic)
		ereport(
			ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("%s cannot run inside a transaction block", procedure),
			errdetail("It has to commit for the job to begin."),
			errhint(
				"Send the CALL on its own: outside BEGIN, functions, SECURITY DEFINER "
				"procedures, blocks with EXCEPTION, and strings of several statements."));
	SPI_connect_ext(SPI_OPT_NONATOMIC);
	if (PG_ARGISNULL(1))
		return DT_NOEND;
	return DatumGetTimestampTz(DirectFunctionCall2(
		timestamptz_pl_interval, TimestampTzGetDatum(GetCurrentTimestamp()),
		PG_GETARG_DATUM(1)));
}

/* Commit, and wait until the job is complete or following; anything else is an error. */
JobState
wait_for_job(int64 job_id, TimestampTz deadline)
{
	MemoryContext round = AllocSetContextCreate(CurrentMemoryContext, "bulkload wait",
												ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(round);
	TimestampTz now = GetCurrentTimestamp();
	Watch watch = {job_id, now, deadline,
				   TimestampTzPlusMilliseconds(now, SHOW_FIRST_MS)};
	JobState state;

	foreach_ptr (Event, event, event_list(job_id, 0))
		watch.last_event = event->id;
	do
	{
		/* No snapshot or lock is held while we sleep. */
		SPI_commit();
		MemoryContextReset(round);
		registry_await_change(
			Min(TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline),
				LOOK_EVERY_MS));
		state = look(&watch);
	} while (state != JOB_COMPLETE && state != JOB_FOLLOWING);

	ConditionVariableCancelSleep();
	MemoryContextSwitchTo(old);
	MemoryContextDelete(round);
	return state;
}

Datum
bulkload_wait(PG_FUNCTION_ARGS)
{
	int64 job_id;

	access_require_supervisor();
	job_id = access_job(fcinfo)->id;
	(void) wait_for_job(job_id, wait_begin(fcinfo, "bulkload_wait()"));
	show_summary(job_id);
	SPI_finish();
	PG_RETURN_VOID();
}
