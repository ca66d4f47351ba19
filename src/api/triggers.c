/*
 * triggers.c
 *		The triggers that keep other commands from leaving a job in disorder.
 */
#include "postgres.h"

#include "commands/event_trigger.h"
#include "commands/trigger.h"

#include "api/access.h"
#include "catalog/event.h"
#include "compat.h"
#include "util/fault.h"
#include "util/sql.h"
#include "worker/control.h"
#include "worker/registry.h"

PG_FUNCTION_INFO_V1(bulkload_guard_catalog);
PG_FUNCTION_INFO_V1(bulkload_on_drop);

/* Before each statement that writes one of our tables. */
Datum
bulkload_guard_catalog(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");
	if (!superuser())
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("must be superuser to change %s",
				   relation_name(((TriggerData *) fcinfo->context)->tg_relation->rd_id)),
			errhint("Change a job with functions such as bulkload_alter()."));
	return PointerGetDatum(NULL);
}

/*
 * A table whose source or target is dropped fails, and its work tables go.  The job's
 * other tables are still read.
 */
Datum
bulkload_on_drop(PG_FUNCTION_ARGS)
{
	List *tables;
	Job *job = NULL;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not called as an event trigger");
	if (!registry_is_available() || (tables = table_list_dropped()) == NIL)
		PG_RETURN_VOID();

	foreach_ptr (JobTable, dropped, tables)
	{
		const char *gone = get_rel_name(dropped->source) ? table_target_name(dropped) :
														   dropped->source_name;
		ErrorData *error = fault_make(
			ERRCODE_UNDEFINED_TABLE, psprintf("%s was dropped during the load", gone),
			"Make it again and repeat the call, or cancel the job.");
		JobTable *table;

		if (job == NULL || job->id != dropped->job_id)
			job = access_take_job(job_get(dropped->job_id));
		table = table_get(job->id, dropped->number);
		if (job_is_finished(job) || table == NULL || table->step >= STEP_FINISHING)
			continue;
		control_remove_table(job, table, STEP_PLANNING, error);
		event_insert(job->id, "table_failed", error->message, NULL);
	}
	control_drop_abandoned();
	PG_RETURN_VOID();
}
