/*
 * incremental.c
 *		Fetching only the rows that the last run of a call may not have seen.
 *
 * This is the proof of source/snapshot.c with the last run's snapshot for the old
 * one, so it needs the same guards, and misses no commit however late.
 */
#include "postgres.h"

#include "catalog/snapshot.h"
#include "plan/plan.h"

static bool
same_text(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

static const char *
baseline_obstacle(const JobTable *table, const JobTable *last)
{
	if (table->transport == TRANSPORT_FDW || !table->provable)
		return "only whole PostgreSQL tables show when their rows were written";
	if (last == NULL || last->source != table->source)
		return "this call has not completed before";
	if (!same_text(last->source_print, table->source_print))
		return "the source was altered or rewritten since the last run";
	if (!same_text(last->target_print, table->target_print) ||
		!same_text(last->file_print, table->file_print))
		return "the target was altered, truncated or rewritten since the last run";
	if (!same_text(last->filter, table->filter))
		return "the filter means other rows than in the last run";
	return NULL;
}

/* Returns the condition that picks the new rows, or NULL to read all. */
const char *
plan_incremental(const Job *job, JobTable *table, Origin *origin, const char **reason)
{
	JobTable *last = table_last_complete(job, table);
	const char *obstacle = baseline_obstacle(table, last);
	SourceSnapshot *old = NULL;

	if (obstacle == NULL)
	{
		if (origin->snapshot == NULL)
			origin->snapshot = snapshot_export(origin->source);
		old = snapshot_get(last->job_id, table->server, LATEST_EPOCH);
		obstacle = old ? snapshot_break(old, origin->snapshot) :
						 "the last run's snapshot is unknown";
	}
	if (obstacle != NULL)
	{
		*reason = psprintf("everything is read, as %s", obstacle);
		return NULL;
	}

	table->baseline_job = last->job_id;
	*reason =
		psprintf("only rows written since job " INT64_FORMAT " are read", last->job_id);
	return snapshot_unseen_condition(old);
}

/* Is the plan still right under the snapshot that the job really reads with? */
bool
plan_baseline_holds(const JobTable *table, const SourceSnapshot *snapshot)
{
	SourceSnapshot *old;

	if (table->baseline_job == 0)
		return true;
	old = snapshot_get(table->baseline_job, table->server, LATEST_EPOCH);
	return old != NULL && snapshot_break(old, snapshot) == NULL;
}
