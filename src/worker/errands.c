/*
 * errands.c
 *		What is done on a job's sources while it has no leader.
 *
 * An errand has a connection of its own, made as the job's owner whoever the caller is;
 * nothing but our own statements runs there.  One that fails raises no error.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#include "catalog/event.h"
#include "catalog/store.h"
#include "compat.h"
#include "follow/slot.h"
#include "source/sessions.h"
#include "util/fault.h"
#include "util/sql.h"
#include "worker/errands.h"
#include "worker/registry.h"

/* There is one clerk for all databases, and no source may keep it for long. */
#define CLERK_PATIENCE_MS 10000

typedef struct Errand
{
	const Job *job;
	Oid server;
	void (*run)(struct Errand *errand, Source *source);
	int64 result;
} Errand;

/* The numbers of the jobs that this transaction may have cancelled. */
static List *cancelled_jobs;

static void
connect_and_run(void *argument)
{
	Errand *errand = argument;
	Scope scope = scope_enter(errand->job->owner);
	Source *source =
		source_connect(errand->server, psprintf("bulkload errand for job " INT64_FORMAT,
												errand->job->id));

	scope_leave(scope);
	errand->run(errand, source);
	source_close(source);
}

static void
run_for_clerk(Errand *errand)
{
	enable_timeout_after(STATEMENT_TIMEOUT, CLERK_PATIENCE_MS);
	(void) attempt_call(connect_and_run, errand);
	disable_timeout(STATEMENT_TIMEOUT, false);
}

static void
remove_slot(Errand *errand, Source *source)
{
	slot_remove(source, stream_get(errand->job->id));
}

/* For a job that has ended, whether it follows or not.  What is left is reported. */
void
errand_remove_slot(const Job *job)
{
	Stream *stream = stream_get(job->id);
	ErrorData *error;
	char *message, *remedy;

	if (stream == NULL)
		return;
	error = attempt_call(connect_and_run, &(Errand){job, stream->server, remove_slot});
	registry_note_slot(job, InvalidOid);
	if (error == NULL)
		return;

	message = psprintf(
		"replication slot \"%s\" is left on the source, where it holds back WAL: %s",
		stream->slot_name, error->message);
	remedy = psprintf("On the source, run: %s", slot_removal_sql(stream));
	ereport(WARNING, errmsg_internal("%s", message), errhint("%s", remedy));
	event_insert(job->id, "slot_left", message, remedy);
}

static void
remove_slots_before_commit(XactEvent event, void *argument)
{
	List *job_ids = cancelled_jobs;

	cancelled_jobs = NIL;
	if (job_ids == NIL || event != XACT_EVENT_PRE_COMMIT ||
		catalog_lock(true) != CATALOG_READY)
		return;

	PushActiveSnapshot(GetTransactionSnapshot());
	foreach_ptr (int64, job_id, job_ids)
	{
		Job *job = job_get(*job_id);

		/* The cancellation may have been rolled back to a savepoint. */
		if (job != NULL && job_is_finished(job))
			errand_remove_slot(job);
	}
	PopActiveSnapshot();
}

/* No rollback brings a slot back, so it goes only at the last moment. */
void
errand_remove_slot_at_commit(const Job *job)
{
	static bool is_registered;
	MemoryContext old = MemoryContextSwitchTo(TopTransactionContext);

	if (!is_registered)
		RegisterXactCallback(remove_slots_before_commit, NULL);
	is_registered = true;
	cancelled_jobs =
		lappend(cancelled_jobs, memcpy(palloc(sizeof(int64)), &job->id, sizeof(int64)));
	MemoryContextSwitchTo(old);
}

static void
measure_retained_wal(Errand *errand, Source *source)
{
	errand->result = slot_retained_bytes(source, stream_get(errand->job->id));
}

/* The bytes that the job's slot on that server holds back; 0 if that cannot be told. */
int64
errand_measure_retained_wal(const Job *job, Oid server)
{
	Errand errand = {job, server, measure_retained_wal};

	run_for_clerk(&errand);
	return errand.result;
}

static void
end_sessions(Errand *errand, Source *source)
{
	/* It may have been resumed while we connected. */
	if (!job_is_runnable(job_get(errand->job->id)))
		sessions_terminate(source, errand->job->id, 0);
}

/* Behind a silent link, a stopped job's sessions would keep their locks and snapshot. */
void
errand_end_sessions(const Job *job)
{
	List *servers = NIL;

	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->transport != TRANSPORT_FDW)
			servers = list_append_unique_oid(servers, table->server);
	foreach_oid (server, servers)
		run_for_clerk(&(Errand){job, server, end_sessions});
}
