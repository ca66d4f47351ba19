/*
 * incremental.c
 *		Fetching only the rows that the last run of a call may not have seen.
 *
 * This is the proof of source/snapshot.c with the last run's snapshot for the old
 * one, so it needs the same guards, and misses no commit however late.
 */
#include "postgres.h"

#include "optimizer/optimizer.h"
#include "utils/memutils.h"

#include "catalog/event.h"
#include "catalog/snapshot.h"
#include "compat.h"
#include "plan/filter.h"
#include "plan/plan.h"
#include "source/foreign.h"
#include "util/names.h"

static bool
same_text(const char *a, const char *b)
{
	return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

/* Changes with whatever decides which of the source's values go where. */
static char *
mapping_print(const Mapping *mapping)
{
	StringInfoData facts;

	initStringInfo(&facts);
	for (int i = 0; i < mapping->foreign->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(mapping->foreign->rd_att, i);

		if (!column->attisdropped)
			appendStringInfo(&facts, "%s %u %d %s;", NameStr(column->attname),
							 column->atttypid, column->atttypmod,
							 foreign_remote_column(mapping->foreign, i + 1));
	}
	appendStringInfoString(
		&facts, names_join(options_parse(mapping->table->options)->without, ";"));
	return fingerprint(facts.data);
}

/* Such a filter may come to pass a row that has not changed. */
static bool
filter_can_drift(const Mapping *mapping)
{
	const char *filter = mapping->table->local_filter;

	return filter != NULL &&
		   contain_mutable_functions(filter_parse_folded(mapping->foreign, filter));
}

static const char *
baseline_obstacle(const JobTable *table, const JobTable *last)
{
	if (table->transport == TRANSPORT_FDW || !table->provable)
		return "only whole PostgreSQL tables show when their rows were written";
	if (last == NULL)
		return "this call has not completed before";
	if (!same_text(last->source_print, table->source_print))
		return "the source was altered or rewritten since the last run";
	if (!same_text(last->mapping_print, table->mapping_print))
		return "the foreign table was altered since the last run";
	if (!same_text(last->target_print, table->target_print) ||
		!same_text(last->file_print, table->file_print))
		return "the target was altered, truncated or rewritten since the last run";
	if (!same_text(last->filter, table->filter))
		return "the filter means other rows than in the last run";
	if (reject_count(last) > 0)
		return "the last run set rows aside, which may get in now";
	return NULL;
}

/* Returns the condition that picks the new rows, or NULL to read all. */
const char *
plan_incremental(const Job *job, JobTable *table, Origin *origin, const char **reason)
{
	JobTable *last = table_last_complete(job, table);
	Mapping *mapping = mapping_open(job, table);
	SourceSnapshot *old = NULL;
	const char *obstacle;

	table->mapping_print = mapping_print(mapping);
	obstacle = filter_can_drift(mapping) ? "the filter is not immutable" :
										   baseline_obstacle(table, last);
	mapping_close(mapping);

	if (obstacle == NULL)
	{
		if (origin->snapshot == NULL)
		{
			/* The origin outlives the memory in which one table is planned. */
			MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(origin));

			origin->snapshot = snapshot_export(origin->source);
			MemoryContextSwitchTo(caller);
		}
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

/*
 * Is the plan still right under the snapshot that the job really reads with, and for
 * the target as a resumed job has found it?
 */
bool
plan_baseline_holds(const JobTable *table, const SourceSnapshot *snapshot)
{
	SourceSnapshot *old;

	if (table->baseline_job == 0)
		return true;
	old = snapshot_get(table->baseline_job, table->server, LATEST_EPOCH);
	return old != NULL && snapshot_break(old, snapshot) == NULL &&
		   baseline_obstacle(table, table_last_complete(job_get(table->job_id), table)) ==
			   NULL;
}
