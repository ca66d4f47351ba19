/*
 * guard_slots.c
 *		Refusing DROP EXTENSION while a job follows its source.
 *
 * Nothing would then remember the job's slot, and the source would fill up with WAL.
 */
#include "postgres.h"

#include "commands/event_trigger.h"

#include "catalog/stream.h"
#include "compat.h"
#include "worker/registry.h"

PG_FUNCTION_INFO_V1(bulkload_guard_slots);

Datum
bulkload_guard_slots(PG_FUNCTION_ARGS)
{
	DropStmt *drop;
	int64 job_id;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not called as an event trigger");
	drop = castNode(DropStmt, ((EventTriggerData *) fcinfo->context)->parsetree);

	/* Without the library preloaded, the job could not be cancelled. */
	if (registry_is_available() && list_member(drop->objects, makeString("bulkload")) &&
		(job_id = stream_unfinished_job()) != 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("job " INT64_FORMAT " has a replication slot on its source", job_id),
			errhint("End it first, with bulkload_finish() or bulkload_cancel()."));
	PG_RETURN_VOID();
}
