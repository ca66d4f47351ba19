/*
 * processes.c
 *		bulkload.processes(), the live counters behind the views.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "worker/registry.h"
#include "worker/shared.h"

PG_FUNCTION_INFO_V1(bulkload_processes);

static void
put_process(ReturnSetInfo *result, Process *process, int64 job_id)
{
	Progress *progress = &process->progress;
	int length =
		pg_encoding_verifymbstr(GetDatabaseEncoding(), progress->activity,
								(int) strnlen(progress->activity, ACTIVITY_LENGTH));
	Datum values[] = {
		Int32GetDatum(process->pid),
		CStringGetTextDatum(process->is_applier ? "applier" : role_names[process->role]),
		Int64GetDatum(job_id),
		UInt64GetDatum(pg_atomic_read_u64(&progress->task_id)),
		PointerGetDatum(cstring_to_text_with_len(progress->activity, length)),
		UInt64GetDatum(pg_atomic_read_u64(&progress->task_rows)),
		UInt64GetDatum(pg_atomic_read_u64(&progress->task_bytes)),
		UInt64GetDatum(pg_atomic_read_u64(&progress->total_rows)),
		TimestampTzGetDatum(process->heartbeat_at)};
	bool nulls[lengthof(values)] = {false};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

Datum
bulkload_processes(PG_FUNCTION_ARGS)
{
	bool sees_all = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);

	InitMaterializedSRF(fcinfo, 0);
	if (!registry_is_available())
		PG_RETURN_VOID();

	foreach_process (process)
	{
		Process copy;
		JobEntry entry = {0};

		LWLockAcquire(shared->lock, LW_SHARED);
		copy = *process;
		if (copy.role != ROLE_NONE && copy.entry != NULL && copy.pid != 0)
			entry = *copy.entry;
		LWLockRelease(shared->lock);

		if (entry.database == MyDatabaseId &&
			(sees_all || has_privs_of_role(GetUserId(), entry.owner)))
			put_process((ReturnSetInfo *) fcinfo->resultinfo, &copy, entry.job_id);
	}
	PG_RETURN_VOID();
}
