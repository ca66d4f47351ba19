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

/* Failures are left for the error that ends the wait. */
static void
show_events(Watch *watch)
{
	foreach_ptr (Event, event, event_list(watch->job_id, watch->last_event))
	{
		watch->last_event = event->id;
		if (strcmp(event->kind, "job_failed") != 0 &&
			strcmp(event->kind, "job_complete") != 0)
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

static void
report_end(const Job *job)
{
	List *events = event_list(job->id, 0);
	ErrorData *error;

	if (job->state == JOB_COMPLETE)
	{
		foreach_ptr (Event, event, events)
			if (strcmp(event->kind, "job_complete") == 0)
				ereport(NOTICE,
						errmsg("job " INT64_FORMAT ": %s", job->id, event->message),
						event->detail ? errdetail_internal("%s", event->detail) : 0);
		return;
	}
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

/* Returns whether the job is still under way. */
static bool
look(Watch *watch)
{
	TimestampTz now = GetCurrentTimestamp();
	Job *job = catalog_lock(true) == CATALOG_READY ? job_get(watch->job_id) : NULL;

	if (job == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("job " INT64_FORMAT " no longer exists", watch->job_id));
	if (!job_is_runnable(job))
	{
		report_end(job);
		return false;
	}
	if (now >= watch->deadline)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("timed out waiting for job " INT64_FORMAT, job->id),
				errhint("The job goes on; wait again, or see bulkload.jobs."));
	show_events(watch);
	show_progress(watch, now);
	return true;
}

Datum
bulkload_wait(PG_FUNCTION_ARGS)
{
	TimestampTz now = GetCurrentTimestamp();
	Watch watch = {0, now, DT_NOEND, TimestampTzPlusMilliseconds(now, SHOW_FIRST_MS)};
	MemoryContext round;

	access_require_supervisor();
	watch.job_id = access_job(fcinfo)->id;
	if (fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		castNode(CallContext, fcinfo->context)->atomic)
		ereport(
			ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("bulkload_wait() cannot run inside a transaction block"),
			errdetail("It has to commit for the job to begin."),
			errhint(
				"Send the CALL on its own: outside BEGIN, functions and strings of several "
				"statements."));
	if (!PG_ARGISNULL(1))
		watch.deadline = DatumGetTimestampTz(DirectFunctionCall2(
			timestamptz_pl_interval, TimestampTzGetDatum(now), PG_GETARG_DATUM(1)));
	foreach_ptr (Event, event, event_list(watch.job_id, 0))
		watch.last_event = event->id;

	SPI_connect_ext(SPI_OPT_NONATOMIC);
	round = AllocSetContextCreate(CurrentMemoryContext, "bulkload wait",
								  ALLOCSET_DEFAULT_SIZES);
	for (bool under_way = true; under_way;)
	{
		/* No snapshot or lock is held while we sleep. */
		SPI_commit();
		registry_await_change(
			Min(TimestampDifferenceMilliseconds(GetCurrentTimestamp(), watch.deadline),
				LOOK_EVERY_MS));
		MemoryContextSwitchTo(round);
		under_way = look(&watch);
		MemoryContextReset(round);
	}
	ConditionVariableCancelSleep();
	SPI_finish();
	PG_RETURN_VOID();
}
