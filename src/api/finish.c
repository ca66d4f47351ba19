/*
 * finish.c
 *		bulkload_finish()
 *
 * The source counts as quiet when no open transaction has written to the tables, and
 * nothing has been committed to them for a while.  That while also gives an
 * asynchronous commit the time to be flushed, before which it is not streamed.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "tcop/pquery.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/access.h"
#include "api/wait.h"
#include "catalog/store.h"
#include "compat.h"
#include "follow/origin.h"
#include "follow/slot.h"
#include "plan/plan.h"
#include "source/foreign.h"
#include "target/inspect.h"
#include "target/sequence.h"
#include "util/json.h"
#include "util/progress.h"
#include "worker/control.h"
#include "worker/owner.h"
#include "worker/errands.h"

PG_FUNCTION_INFO_V1(bulkload_finish);

#define POLL_MS 50
#define LEAST_QUIET_MS 1000

/* Without a timeout, how long writes may go on once the backlog is applied. */
#define DEFAULT_PATIENCE_MS 30000

typedef struct CutOver
{
	Job *job;
	List *tables;
	Source *source;
	TimestampTz deadline;
} CutOver;

static void
pause_for(const CutOver *cut, const char *what)
{
	if (GetCurrentTimestamp() >= cut->deadline)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("job " INT64_FORMAT " cannot finish: %s", cut->job->id, what),
			errdetail("It keeps following."),
			errhint("Stop the writes to the source, then call bulkload_finish() again."));
	SPI_commit();
	progress_sleep(POLL_MS);
}

/* Returns the position of the last change that this took. */
static XLogRecPtr
catch_up(const CutOver *cut)
{
	XLogRecPtr goal = slot_source_position(cut->source);

	for (;;)
	{
		Stream *stream;

		wait_for_job(cut->job->id, cut->deadline);
		if ((stream = stream_get(cut->job->id))->applied_lsn >= goal)
			return stream->changed_lsn;
		pause_for(cut, "it has not caught up with the source");
	}
}

static void
await_quiet(CutOver *cut)
{
	const char *still_writes = "the source still writes to its tables";
	SourceField *row = linitial(source_ask(
		cut->source,
		"SELECT 3 * setting::int FROM pg_settings WHERE name = 'wal_writer_delay'"));
	int quiet_ms = Max(pg_strtoint32(row[0]), LEAST_QUIET_MS);
	XLogRecPtr last_change = catch_up(cut);

	if (TIMESTAMP_IS_NOEND(cut->deadline))
		cut->deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
													DEFAULT_PATIENCE_MS + quiet_ms);
	for (;;)
	{
		TimestampTz began;
		XLogRecPtr before = last_change;

		while (origin_is_written(cut->source, cut->tables))
			pause_for(cut, still_writes);
		for (began = GetCurrentTimestamp();
			 !TimestampDifferenceExceeds(began, GetCurrentTimestamp(), quiet_ms);)
			progress_sleep(POLL_MS);
		if (!origin_is_written(cut->source, cut->tables) &&
			(last_change = catch_up(cut)) == before)
			return;
		pause_for(cut, still_writes);
	}
}

/* The lock keeps nextval() out, and so is taken only if need be. */
static void
advance(Oid sequence, int64 position)
{
	if (!sequence_is_behind(sequence, position))
		return;
	LockRelationOid(sequence, ShareRowExclusiveLock);
	sequence_advance(sequence, position);
}

static void
set_sequences(const CutOver *cut)
{
	List *names = NIL;
	ListCell *cell, *positions;

	foreach_ptr (JobTable, table, cut->tables)
		names = lappend(names, table->remote_name);
	source_begin(cut->source, NULL, 0);
	forboth (cell, cut->tables, positions, describe_sequences(cut->source, names))
	{
		JobTable *table = lfirst(cell);
		Scope scope = scope_enter(cut->job->owner);

		/* The rights may have gone since the last change was applied. */
		owner_check_source(table);
		target_check_owner(table->target);

		table->source_sequences = lfirst(positions);
		table->sequences = plan_sequence_positions(table);
		foreach_ptr (Feed, feed, sequence_feeds(table->target))
			if (json_get(table->sequences, feed->key) != NULL)
				advance(feed->sequence, json_int(table->sequences, feed->key, 0));
		scope_leave(scope);
		SPI_commit();
		EnsurePortalSnapshotExists();
	}
}

static Job *
following(Job *job)
{
	if (job->state != JOB_FOLLOWING && job->state != JOB_COMPLETE)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("job " INT64_FORMAT " is %s", job->id, job_state_names[job->state]),
			errhint("Call bulkload_finish() again when it is following."));
	return job;
}

Datum
bulkload_finish(PG_FUNCTION_ARGS)
{
	CutOver cut = {0};
	Stream *stream;
	Scope scope;

	access_require_writable("bulkload_finish()");
	cut.deadline = wait_begin(fcinfo, "bulkload_finish()");
	cut.job = access_job(fcinfo);
	if ((stream = stream_get(cut.job->id)) == NULL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("job " INT64_FORMAT " does not follow its source", cut.job->id),
			errhint(
				"Only a job with follow => true needs finishing; bulkload_wait() waits for any."));

	if (wait_for_job(cut.job->id, cut.deadline) == JOB_FOLLOWING)
	{
		cut.tables = table_list(cut.job->id);
		scope = scope_enter(cut.job->owner);
		cut.source = source_connect(
			stream->server, psprintf("bulkload finish job " INT64_FORMAT, cut.job->id));
		scope_leave(scope);
		await_quiet(&cut);
		foreach_ptr (JobTable, table, cut.tables)
		{
			follow_check_ends(table);
			follow_check_still_published(cut.source, stream->publication, table);
		}
		set_sequences(&cut);

		/* In this order, a crash leaves a slot behind rather than a job without one. */
		if (following(cut.job = access_take_job(cut.job))->state == JOB_FOLLOWING)
			control_complete(cut.job);
		SPI_commit();
	}
	errand_remove_slot(cut.job);
	SPI_finish();
	PG_RETURN_VOID();
}
