/*
 * clerk.c
 *		A short-lived process that sees to one database on the supervisor's behalf.
 *
 * It is how jobs and their slots are found again after a restart.  It connects as a
 * superuser, so whatever may run a user's code has to switch to the job's owner first.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/extension.h"
#include "mb/pg_wchar.h"
#include "utils/guc.h"

#include "catalog/event.h"
#include "catalog/stream.h"
#include "settings.h"
#include "util/fault.h"
#include "worker/control.h"
#include "worker/errands.h"
#include "worker/owner.h"
#include "worker/process.h"
#include "worker/registry.h"

#define SOON_MS 5000
#define WAL_CHECK_MS 15000

PGDLLEXPORT void bulkload_clerk_main(Datum argument);

/* A notice is struck only once its event has committed. */
static void
record_notices(void)
{
	for (Notice *notice = shared->notices; notice < shared->notices + MAX_NOTICES;
		 notice++)
	{
		Notice copy;

		LWLockAcquire(shared->lock, LW_SHARED);
		copy = *notice;
		LWLockRelease(shared->lock);
		if (!copy.to_record || copy.database != MyDatabaseId)
			continue;

		/* The supervisor has no encoding, and may have cut a character in two. */
		copy.message[pg_encoding_verifymbstr(GetDatabaseEncoding(), copy.message,
											 (int) strlen(copy.message))] = '\0';
		if (job_get(copy.job_id) != NULL)
			event_insert(copy.job_id, copy.kind, copy.message, copy.detail);
		transaction_next();

		LWLockAcquire(shared->lock, LW_EXCLUSIVE);
		notice->to_record = false;
		LWLockRelease(shared->lock);
	}
}

/* Notices would otherwise fill their places for good. */
static void
leave_if_not_installed(void)
{
	bool is_installed;

	StartTransactionCommand();
	is_installed = OidIsValid(get_extension_oid("bulkload", true));
	CommitTransactionCommand();
	if (is_installed)
		return;
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	shared_forget_database(MyDatabaseId);
	LWLockRelease(shared->lock);
	process_exit(true);
}

/* A stopped job's slot goes on holding back WAL, until the source's disk is full. */
static void
check_retained_wal(const Job *job, const Stream *stream)
{
	const char *kind = "intervention_needed";
	const char *remedy = "Resume the job, or cancel it to remove its replication slot.";
	int64 bytes;
	char *message;

	if (event_is_latest(job->id, kind) ||
		(bytes = errand_measure_retained_wal(job, stream->server)) <=
			(int64) settings.wal_alert_size * 1024 * 1024)
		return;
	message =
		psprintf("the job is %s, and holds back " INT64_FORMAT " MB of WAL on the source",
				 job_state_names[job->state], bytes / 1024 / 1024);
	event_insert(job->id, kind, message, remedy);
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	shared_post_notice(MyDatabaseId, job->id, kind, message, remedy, false);
	LWLockRelease(shared->lock);
}

/* Under the job's row lock, or we might note a slot that is just being removed. */
static void
note_slot(const Job *job)
{
	Stream *stream = stream_get(job->id);
	const JobEntry *entry;
	bool is_noted;

	LWLockAcquire(shared->lock, LW_SHARED);
	entry = shared_find_entry(job->id);
	is_noted = entry != NULL && OidIsValid(entry->slot_server);
	LWLockRelease(shared->lock);

	if (stream != NULL && !is_noted && (job = job_lock(job->id)) != NULL &&
		!job_is_finished(job))
		registry_note_slot(job, stream->server);
}

/* Returns whether the job needs looking at again soon. */
static bool
see_to_job(Job *job)
{
	ErrorData *error;

	if (job->state == JOB_FAILED && job->free_space >= 0)
	{
		if (!control_has_room_again(job))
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

/* See to what a job may have on its sources.  Returns whether it holds back WAL there. */
static bool
see_to_sources(const JobEntry *seen)
{
	Job *job = job_get(seen->job_id);
	bool has_ended = job == NULL || job_is_finished(job);
	JobEntry *entry;
	Stream *stream;

	if (job != NULL && job_is_runnable(job))
		return false;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if ((entry = shared_find_entry(seen->job_id)) != NULL)
	{
		entry->left_sessions &= !seen->left_sessions;
		if (has_ended && OidIsValid(seen->slot_server))
			entry->slot_server = InvalidOid;
	}
	LWLockRelease(shared->lock);

	if (job != NULL && seen->left_sessions)
		errand_end_sessions(job);
	if (has_ended || (stream = stream_get(job->id)) == NULL)
		return false;
	check_retained_wal(job, stream);
	return true;
}

void
bulkload_clerk_main(Datum argument)
{
	long next_visit = Max(control_purge_interval_ms(), SOON_MS);
	Oid dropped = InvalidOid;

	process_begin();
	SetConfigOption("search_path", "pg_catalog, pg_temp", PGC_SUSET, PGC_S_OVERRIDE);

	/* Other databases are waiting.  After an error, the supervisor sends us again. */
	SetConfigOption("lock_timeout", "5s", PGC_SUSET, PGC_S_OVERRIDE);

	leave_if_not_installed();
	transaction_begin();
	progress_activity("looking for jobs");
	record_notices();
	foreach_ptr (Job, job, job_list_unfinished())
	{
		transaction_next();
		table_renumber_servers(job->id);
		note_slot(job);
		transaction_next();
		if (see_to_job(job))
			next_visit = SOON_MS;
	}
	transaction_next();
	job_purge_history();
	transaction_next();

	progress_activity("dropping work tables");
	do
	{
		if (!control_drop_next(&dropped))
			next_visit = SOON_MS;
		transaction_next();
	} while (OidIsValid(dropped));

	/* This comes last, as a source may keep us waiting. */
	progress_activity("seeing to the sources of stopped jobs");
	foreach_ptr (JobEntry, entry, shared_copy_entries(MyDatabaseId))
	{
		if (see_to_sources(entry))
			next_visit = Min(next_visit, WAL_CHECK_MS);
		transaction_next();
	}
	transaction_commit();

	registry_request_visit(next_visit);
	process_exit(true);
}
