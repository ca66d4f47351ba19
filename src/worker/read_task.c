/*
 * read_task.c
 *		Copying one batch into the work tables, or proving that it is still there.
 */
#include "postgres.h"

#include "access/table.h"
#include "storage/sinval.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"

#include "catalog/segment.h"
#include "catalog/snapshot.h"
#include "plan/plan.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/sql.h"
#include "worker/process.h"
#include "worker/tasks.h"

/*
 * DDL that queues behind the leader's lock blocks ours for ever.  After this long,
 * the leader lets it through and takes a new snapshot.
 */
#define SOURCE_LOCK_TIMEOUT_MS 2000

#define MOST_EXTRA_PATIENCE 4

/* This worker's session on the table's server, under the job's snapshot. */
Source *
worker_source(const JobTable *table)
{
	Source *source = source_find(process_sources(), table->server);
	SourceSnapshot *snapshot;

	if (source != NULL)
		return source;
	if ((snapshot = snapshot_get(table->job_id, table->server, LATEST_EPOCH)) == NULL)
		ereport(ERROR, errcode(ERRCODE_SNAPSHOT_LOST), errmsg("the job has no snapshot"));
	source = process_connect(table->server);
	source_begin(source, snapshot->name, SOURCE_LOCK_TIMEOUT_MS);
	return source;
}

static bool
prove_batch(const Job *job, const JobTable *table, const Task *task, const Range *range)
{
	SourceSnapshot *old, *new;

	if (table->transport == TRANSPORT_FDW || !table->provable)
		return false;
	old = snapshot_get(job->id, table->server, task->epoch);
	new = snapshot_get(job->id, table->server, job->epoch);
	if (old == NULL || new == NULL || snapshot_break(old, new) != NULL)
		return false;

	progress_activity("proving a batch of %s", table->source_name);
	return snapshot_prove(worker_source(table), range, old, task->rows_read);
}

/* This has to commit before the batch's pages are written over. */
static void
discard_batch(Task *task)
{
	foreach_ptr (Extent, extent, extent_list_of_task(task))
	{
		Work *work = work_get(extent->work_table);
		Relation rel = work_table_open(work->relid, work->filenode, RowExclusiveLock);

		seal_release_toast(rel, extent);
		table_close(rel, NoLock);
	}
	batch_forget_rows(task);
	transaction_next();
}

/* Each batch counts its rows and takes what it can of those that are still allowed. */
static int64
reserve_quota(const JobTable *table, Task *task, const Range *range, int64 max_rows)
{
	int64 rows = max_rows - batches_sum_quotas(table);

	if (task->quota >= 0)
		return task->quota;
	if (rows > 0 && table->transport != TRANSPORT_FDW && table->local_filter == NULL)
	{
		char *count =
			psprintf("SELECT count(*) FROM (%s) AS batch", range_select(range, "", rows));

		rows = pg_strtoint64(
			source_row(worker_source(table), source_isolate(range, count))[0]);
	}

	table_lock(table->job_id, table->number);
	batch_set_quota(task, Min(rows, max_rows - batches_sum_quotas(table)));
	transaction_next();
	return task->quota;
}

static Reader *
open_reader(const JobTable *table, const Task *task, const RowFormat *format,
			const Range *range, int64 limit)
{
	if (table->transport == TRANSPORT_FDW)
		return fdw_reader_open(table->server, format, range, limit, task->attempt > 1);
	if (table->transport == TRANSPORT_NATIVE)
		return native_reader_open(worker_source(table), format, range, limit,
								  options_parse(table->options)->compression);
	return binary_reader_open(worker_source(table), format, range, limit);
}

/*
 * The check looks at every partition, and there may be a batch for each.  So it is
 * repeated only after some catalog has changed.
 */
static void
check_target(const Job *job, const JobTable *table)
{
	static Oid passed_target;
	static uint64 passed_at;
	uint64 now;

	AcceptInvalidationMessages();
	now = SharedInvalidMessageCounter;
	if (table->target == passed_target && now == passed_at)
		return;
	plan_check_target(job, table, false);
	passed_target = table->target;
	passed_at = now;
}

static void
read_batch(const Job *job, const JobTable *table, Task *task, const Range *range,
		   int64 limit)
{
	Mapping *mapping = mapping_open(job, table);
	RowPlan *plan = rows_plan(mapping);
	int level = NewGUCNestLevel();
	Reader *reader;

	check_target(job, table);

	/* The source writes it under the same setting. */
	if (plan->reads_money_as_text)
		scope_set("lc_monetary", "C");

	if (table->transport != TRANSPORT_FDW)
		(void) worker_source(table);
	progress_activity("reading %s", table->source_name);
	reader =
		open_reader(table, task, &plan->format, range, table->local_filter ? -1 : limit);
	load_batch(job, table, task, plan, mode_publishes(job->mode) ? mapping->target : NULL,
			   reader);

	/* The loader has stopped in mid-stream; only hanging up ends a COPY at once. */
	if (table->local_filter != NULL && task->rows_loaded == limit)
	{
		if (table->transport == TRANSPORT_FDW)
			fdw_reader_close(reader);
		else
			process_disconnect();
	}

	AtEOXact_GUC(false, level);
	mapping_close(mapping);
}

void
run_read(const Job *job, JobTable *table, Task *task)
{
	Range range = range_restrict(task->range, table->source_scope);
	int64 limit = options_parse(table->options)->max_rows;

	if (task->epoch != 0 && !prove_batch(job, table, task, &range))
		discard_batch(task);
	if (task->epoch == 0)
	{
		if (limit >= 0)
			limit = reserve_quota(table, task, &range, limit);

		/*
		 * A wrapper that waits for a slow query looks just like one on a dead link.  A
		 * new try cures the second, and only more time the first.
		 */
		if (table->transport == TRANSPORT_FDW)
			me->extra_patience = Min(task->failures, MOST_EXTRA_PATIENCE);
		me->can_yield = true;
		read_batch(job, table, task, &range, limit);
		me->can_yield = false;
		progress_beat();
		me->extra_patience = 0;
	}
	task->epoch = job->epoch;
}
