/*
 * start.c
 *		bulkload_start()
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "funcapi.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "api/access.h"
#include "catalog/event.h"
#include "plan/filter.h"
#include "plan/plan.h"
#include "util/fault.h"
#include "util/json.h"
#include "worker/control.h"
#include "worker/owner.h"
#include "worker/process.h"
#include "worker/registry.h"

PG_FUNCTION_INFO_V1(bulkload_start);

typedef struct Call
{
	Jsonb *arguments; /* without those below, which a repeated call may change */
	int workers;	  /* -1 to choose */
	int64 max_rate;
	int64 max_errors;
	bool restart;
} Call;

/* The arguments that are neither NULL nor false, by name. */
static Jsonb *
collect_arguments(FunctionCallInfo fcinfo)
{
	HeapTuple function =
		SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(fcinfo->flinfo->fn_oid));
	Jsonb *arguments = json_parse("{}");
	Oid *types;
	char **names;
	char *modes;

	(void) get_func_arg_info(function, &types, &names, &modes);
	for (int i = 0; i < PG_NARGS(); i++)
		if (!PG_ARGISNULL(i) && (types[i] != BOOLOID || PG_GETARG_BOOL(i)))
			arguments = json_with_json(arguments, names[i],
									   json_from_datum(PG_GETARG_DATUM(i), types[i]));
	return arguments;
}

/* In its one spelling, and left out if it is the default. */
static Jsonb *
normalize_keyword(Jsonb *arguments, const char *name, const char *default_word)
{
	const char *typed = json_text(arguments, name);

	if (typed == NULL || strcmp(option_word(typed), default_word) == 0)
		return json_without(arguments, name);
	return json_with_text(arguments, name, option_word(typed));
}

static void
check_arguments(Jsonb *arguments)
{
	if (json_get(arguments, "source") == NULL)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("\"source\" must not be null"),
				errhint("Name foreign tables, as in 'legacy.orders' or 'legacy.*'."));
}

/*
 * No default is kept, so a call stays the same one when a later release gives the
 * function another argument.
 */
static Call
read_call(FunctionCallInfo fcinfo)
{
	static const char *const changeable[] = {"workers", "max_rate", "max_errors",
											 "restart"};
	Jsonb *arguments = collect_arguments(fcinfo);
	const char *max_rate = json_text(arguments, "max_rate");
	Call call = {.workers = (int) option_number(arguments, "workers", 1, MAX_WORKERS),
				 .max_rate = max_rate ? option_rate(max_rate) : 0,
				 .max_errors =
					 Max(option_number(arguments, "max_errors", 0, PG_INT64_MAX), 0),
				 .restart = json_bool(arguments, "restart")};

	check_arguments(arguments);
	for (size_t i = 0; i < lengthof(changeable); i++)
		arguments = json_without(arguments, changeable[i]);
	arguments = normalize_keyword(arguments, "mode", "copy");
	arguments = normalize_keyword(arguments, "split", "auto");
	arguments = normalize_keyword(arguments, "transport", "auto");
	call.arguments = normalize_keyword(arguments, "compression", "auto");
	return call;
}

/* Those on which casts, defaults and triggers depend. */
static Jsonb *
caller_settings(void)
{
	static const char *const names[] = {"search_path", "TimeZone", "DateStyle",
										"IntervalStyle", "lc_monetary"};
	Jsonb *values = NULL;

	for (size_t i = 0; i < lengthof(names); i++)
		values =
			json_with_text(values, names[i], GetConfigOption(names[i], false, false));
	return values;
}

static bool
is_same_call(const Job *job, const Call *call)
{
	return job->owner == GetUserId() &&
		   compareJsonbContainers(&job->arguments->root, &call->arguments->root) == 0;
}

/* The unfinished job that this call repeats, or NULL.  Another in the way is an error. */
static Job *
find_repeated_job(const Request *request, const Call *call)
{
	Job *repeated = NULL;

	foreach_ptr (Requested, requested, request->tables)
	{
		int64 holder = table_holder(&requested->table);
		Job *job;

		if (holder == 0 || (repeated != NULL && repeated->id == holder))
			continue;
		job = job_get(holder);
		if (call->restart)
		{
			access_check_job(job);
			job = access_take_job(job);
			if (!job_is_finished(job))
				control_cancel(job);
			ereport(NOTICE, errmsg("job " INT64_FORMAT " is discarded", holder));
		}
		else if (repeated == NULL && is_same_call(job, call))
			repeated = job;
		else
			plan_report_busy(&requested->table, holder);
	}
	return repeated;
}

/* Does a filter with now() in it mean other rows today? */
static bool
has_stale_filter(const Job *job)
{
	bool stale = false;

	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->filter != NULL)
		{
			Mapping *mapping = mapping_open(job, table);

			stale |= strcmp(table->filter,
							filter_fold(mapping->foreign,
										json_text(table->options, "filter"))) != 0;
			mapping_close(mapping);
		}
	return stale;
}

static void
plan_anew(Job *job, Request *request, const Call *call)
{
	table_delete_all(job->id);
	control_drop_abandoned();
	job->matched = request->print;
	plan_job(job, request, call->workers, registry_free_workers());
	job_set_phase(job, PHASE_READING);
	job->state = JOB_PAUSED; /* there is nothing to refresh */
}

/* False if the job has finished meanwhile. */
static bool
repeat_job(Job *job, Request *request, const Call *call)
{
	bool was_stopped = !job_is_runnable(job);

	job = was_stopped ? access_take_job(job) : job_lock(job->id);
	if (job == NULL || job_is_finished(job))
		return false;

	job->workers = call->workers > 0 ? call->workers : job->workers;
	job->max_rate = call->max_rate;
	job->max_errors = call->max_errors;
	job_save(job);

	if (job_is_runnable(job))
	{
		ereport(NOTICE,
				errmsg("job " INT64_FORMAT " is already running this load", job->id));
		registry_start_at_commit(job);
		return true;
	}
	if (!job_has_applied(job->id) &&
		(strcmp(job->matched, request->print) != 0 ||
		 (job->state == JOB_FAILED && has_stale_filter(job))))
		plan_anew(job, request, call);
	ereport(NOTICE, errmsg("resuming job " INT64_FORMAT, job->id));
	control_resume(job, "its call was repeated");
	return true;
}

static int64
start_job(Request *request, const Call *call, LoadMode mode)
{
	Job job = {.owner = GetUserId(),
			   .arguments = call->arguments,
			   .settings = caller_settings(),
			   .matched = request->print,
			   .mode = mode,
			   .max_rate = call->max_rate,
			   .max_errors = call->max_errors};
	int free_workers = registry_free_workers();

	job_insert(&job);
	plan_job(&job, request, call->workers, free_workers);
	registry_start_at_commit(&job);
	if (free_workers < 1)
		ereport(WARNING,
				errmsg("job " INT64_FORMAT
					   " has to wait for free background worker slots",
					   job.id),
				errhint("A job needs two.  Raise max_worker_processes."));
	return job.id;
}

Datum
bulkload_start(PG_FUNCTION_ARGS)
{
	MemoryContext planning = AllocSetContextCreate(CurrentMemoryContext, "bulkload start",
												   ALLOCSET_DEFAULT_SIZES);
	MemoryContext old = MemoryContextSwitchTo(planning);
	int guc_level = access_quote_plainly();
	Request *request;
	LoadMode mode;
	Call call;
	Job *job;
	int64 job_id;

	access_require_writable("bulkload_start()");
	owner_check(GetUserId());
	call = read_call(fcinfo);
	mode = option_choice("mode", mode_names, json_text(call.arguments, "mode"));

	plan_check_follow(call.arguments, mode);

	/* Of two equal calls at once, the second waits here, then finds the first's job. */
	(void) transaction_lock_key(-1 - (int64) hash_bytes((unsigned char *) call.arguments,
														(int) VARSIZE(call.arguments)),
								true);

	request = request_resolve(call.arguments, mode);
	job = find_repeated_job(request, &call);
	job_id = job != NULL && repeat_job(job, request, &call) ?
				 job->id :
				 start_job(request, &call, mode);

	AtEOXact_GUC(true, guc_level);
	MemoryContextSwitchTo(old);
	MemoryContextDelete(planning);
	PG_RETURN_INT64(job_id);
}
