/*
 * manage.c
 *		bulkload_pause(), _resume(), _cancel(), _skip() and _alter()
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/access.h"
#include "catalog/event.h"
#include "compat.h"
#include "plan/options.h"
#include "shard/shard.h"
#include "util/sql.h"
#include "worker/control.h"
#include "worker/owner.h"

PG_FUNCTION_INFO_V1(bulkload_pause);
PG_FUNCTION_INFO_V1(bulkload_resume);
PG_FUNCTION_INFO_V1(bulkload_cancel);
PG_FUNCTION_INFO_V1(bulkload_skip);
PG_FUNCTION_INFO_V1(bulkload_alter);

static Job *
unfinished(Job *job)
{
	if (job_is_finished(job))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("job " INT64_FORMAT " is already %s", job->id,
					   job_state_names[job->state]),
				errhint("Start a new one with bulkload_start()."));
	return job;
}

static Datum
leave_as_it_is(const Job *job)
{
	ereport(NOTICE, errmsg("job " INT64_FORMAT " is already %s", job->id,
						   job_state_names[job->state]));
	PG_RETURN_VOID();
}

Datum
bulkload_pause(PG_FUNCTION_ARGS)
{
	Job *job;

	access_require_writable("bulkload_pause()");
	job = unfinished(access_take_job(unfinished(access_job(fcinfo))));
	if (!job_is_runnable(job))
		return leave_as_it_is(job);
	job_set_state(job, JOB_PAUSED, NULL);
	event_insert(job->id, "job_paused", "paused", NULL);
	PG_RETURN_VOID();
}

/* A foreign table that is made again is another, which only the call can find. */
static void
check_sources_exist(const Job *job)
{
	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->step < STEP_FINISHING && get_rel_name(table->source) == NULL)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
					errmsg("%s was dropped during the load", table->source_name),
					errhint("Make it again and repeat the call, or cancel the job."));
}

Datum
bulkload_resume(PG_FUNCTION_ARGS)
{
	Job *job;

	access_require_writable("bulkload_resume()");
	job = access_job(fcinfo);
	if (job->state == JOB_PAUSED || job->state == JOB_FAILED)
		job = access_take_job(job);
	if (job_is_runnable(job) || job->state == JOB_COMPLETE)
		return leave_as_it_is(job);
	owner_check(unfinished(job)->owner);
	check_sources_exist(job);
	control_resume(job, "resumed");
	PG_RETURN_VOID();
}

Datum
bulkload_cancel(PG_FUNCTION_ARGS)
{
	Job *job;

	access_require_writable("bulkload_cancel()");
	job = access_job(fcinfo);
	if (!job_is_finished(job))
		job = access_take_job(job);
	if (job->state == JOB_CANCELLED)
		return leave_as_it_is(job);
	control_cancel(unfinished(job));
	PG_RETURN_VOID();
}

/* A target that does not exist cannot be named, so its source will do. */
static JobTable *
find_table(const Job *job, Oid relid)
{
	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->target == relid || table->source == relid)
			return table;
	ereport(
		ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
		errmsg("%s is not a table of job " INT64_FORMAT, relation_label(relid), job->id),
		errhint(
			"Name a target or a source that bulkload.tables lists for it, and that is not skipped yet."));
}

Datum
bulkload_skip(PG_FUNCTION_ARGS)
{
	JobTable *table;
	Job *job;

	access_require_writable("bulkload_skip()");
	job = unfinished(access_job(fcinfo));
	if (PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("target must not be null"),
				errhint("bulkload.tables lists the job's tables."));
	(void) find_table(job, PG_GETARG_OID(1));

	job = unfinished(access_take_job(job));
	table = find_table(job, PG_GETARG_OID(1));
	if (job->phase == PHASE_FOLLOWING)
	{
		/* It keeps the rows that it has. */
		table->step = STEP_SKIPPED;
		table_save(table);
	}
	else if (table->step < STEP_FINISHING)
		control_remove_table(job, table, STEP_SKIPPED, NULL);
	else
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s is already loaded", table_target_name(table)),
				errhint("Let the job finish."));
	control_drop_abandoned();
	event_insert(job->id, "table_skipped",
				 psprintf("%s is skipped", table_target_name(table)), NULL);

	if (job->state == JOB_FAILED && table_list_failed(job->id) == NIL)
		control_resume(job, "the table that failed was skipped");
	PG_RETURN_VOID();
}

Datum
bulkload_alter(PG_FUNCTION_ARGS)
{
	Job *job;

	access_require_writable("bulkload_alter()");
	job = unfinished(access_lock_job(access_job(fcinfo)));
	if (!PG_ARGISNULL(1))
		job->workers =
			(int) option_in_range("workers", PG_GETARG_INT32(1), 1, MAX_WORKERS);
	if (!PG_ARGISNULL(2))
		job->max_rate = option_rate(text_to_cstring(PG_GETARG_TEXT_PP(2)));
	if (!PG_ARGISNULL(3))
	{
		job->max_errors =
			option_in_range("max_errors", PG_GETARG_INT64(3), 0, PG_INT64_MAX);
		table_raise_max_errors(job->id, job->max_errors);
		foreach_ptr (JobTable, table, table_list(job->id))
			if (get_rel_name(table->target) && shard_is_target(table->target))
				shard_check_max_errors(table->target, options_max_errors(job, table));
	}
	job_save(job);
	PG_RETURN_VOID();
}
