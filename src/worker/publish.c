/*
 * publish.c
 *		Giving the targets of "copy" and "replace" their new rows, in one transaction.
 *
 * Locks are taken in three stages, so that readers are shut out only for the last:
 *
 * 1. ShareUpdateExclusiveLock on the targets keeps DDL away while they are compared
 *	  with the plan.
 * 2. Writers are shut out of the targets that are filled row by row, and out of the
 *	  tables that foreign keys tie to the job.  Those are filled, and the keys checked.
 * 3. AccessExclusiveLock on the other targets, whose files are then swapped.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/event.h"
#include "plan/graph.h"
#include "plan/plan.h"
#include "shard/shard.h"
#include "target/sequence.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/json.h"
#include "worker/lock_wait.h"
#include "worker/process.h"
#include "worker/tasks.h"

#define REPORT_WAIT_AFTER_MS 1000

/* The tables that one transaction publishes. */
typedef struct Round
{
	const Job *job;
	List *tables;
	LockWait *wait;
	JobTable *current; /* to be named in an error, or NULL */
} Round;

static void
verify_targets(Round *round)
{
	List *relids = NIL;

	foreach_ptr (JobTable, table, round->tables)
		relids = list_concat(relids, target_tree(table->target));
	lock_wait_take(round->wait, relids, ShareUpdateExclusiveLock);

	foreach_ptr (JobTable, table, round->tables)
	{
		round->current = table;
		steps_reveal_target(table);
		shard_settle(table->target);
		plan_check_target(round->job, table, table->direct);
	}
	round->current = NULL;
}

static void
lock_for_refill(Round *round)
{
	List *written = NIL;
	List *truncated = NIL;

	foreach_ptr (JobTable, table, round->tables)
		if (table->direct)
			continue;
		else if (round->job->mode == MODE_REPLACE && refill_must_truncate(table->target))
			truncated = list_concat(truncated, target_tree(table->target));
		else
			written = list_concat(written, target_leaves(table->target));
	lock_wait_take(round->wait, written, ExclusiveLock);
	lock_wait_take(round->wait, truncated, AccessExclusiveLock);
}

/* The Feeds whose sequences are not yet past the loaded values. */
static List *
lagging_feeds(const JobTable *table)
{
	List *feeds = NIL;

	foreach_ptr (Feed, feed, table->sequences ? sequence_feeds(table->target) : NIL)
		if (json_get(table->sequences, feed->key) != NULL &&
			sequence_is_behind(feed->sequence, json_int(table->sequences, feed->key, 0)))
			feeds = lappend(feeds, feed);
	return feeds;
}

typedef struct SwapLocks
{
	LockWait *wait;
	List *leaves;
	List *works;
	List *sequences;
} SwapLocks;

static void
lock_for_swap(void *argument)
{
	SwapLocks *locks = argument;
	List *relids = list_copy(locks->leaves);
	ListCell *leaf, *work;

	forboth (leaf, locks->leaves, work, locks->works)
		relids = list_concat(relids, swap_lock_list(lfirst_oid(leaf), lfirst_oid(work)));
	lock_wait_take(locks->wait, relids, AccessExclusiveLock);
	lock_wait_take(locks->wait, locks->sequences, ShareRowExclusiveLock);
}

/*
 * Giving up throws away the work done since "began", so keep trying for as long as
 * that took.
 */
static void
await_swap_locks(SwapLocks *locks, TimestampTz began)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz deadline = now + (now - began);
	ErrorData *error;

	while ((error = attempt_call(lock_for_swap, locks)) != NULL)
	{
		if (GetCurrentTimestamp() > deadline || !lock_wait_gave_up(locks->wait, error))
			ReThrowError(error);
		while (lock_wait_pause(locks->wait))
			if (GetCurrentTimestamp() > deadline)
				ReThrowError(error);
	}
}

/* setval() cannot be rolled back, so it comes last. */
static void
swap_tables(Round *round, TimestampTz began)
{
	SwapLocks locks = {round->wait};
	List *feeds = NIL; /* a List for each table */
	ListCell *leaf, *work, *table, *lagging;

	foreach_ptr (JobTable, own, round->tables)
	{
		foreach_ptr (Work, filled, own->direct ? work_list(own) : NIL)
		{
			locks.leaves = lappend_oid(locks.leaves, filled->leaf);
			locks.works = lappend_oid(locks.works, filled->relid);
		}
		feeds = lappend(feeds, lagging_feeds(own));
		foreach_ptr (Feed, feed, llast(feeds))
			locks.sequences = lappend_oid(locks.sequences, feed->sequence);
		steps_begin_finishing(own);
	}
	await_swap_locks(&locks, began);

	progress_activity("swapping tables");
	foreach_ptr (JobTable, own, round->tables)
		if (own->direct && round->job->mode == MODE_COPY)
			plan_check_empty(round->current = own);
	round->current = NULL;
	forboth (leaf, locks.leaves, work, locks.works)
		swap_files(lfirst_oid(leaf), lfirst_oid(work));

	forboth (table, round->tables, lagging, feeds)
		foreach_ptr (Feed, feed, lfirst(lagging))
			sequence_advance(
				feed->sequence,
				json_int(((JobTable *) lfirst(table))->sequences, feed->key, 0));
}

static void
publish_tables(void *argument)
{
	Round *round = argument;
	TimestampTz began = GetCurrentTimestamp();
	List *outside;
	List *checks;

	progress_activity("publishing");
	verify_targets(round);
	checks = key_checks_left(round->job, round->tables, &outside);
	lock_wait_take(round->wait, outside, ShareLock);
	lock_for_refill(round);

	refill_tables(round->job, round->tables, &round->current);
	foreach_ptr (KeyCheck, check, checks)
	{
		round->current = key_check_table(round->job, check);
		key_check_run(check);
	}
	round->current = NULL;
	swap_tables(round, began);
}

/* False if a lock was not to be had. */
static bool
try_to_publish(int64 job_id, const List *tables, LockWait *wait)
{
	Round round = {job_get(job_id), (List *) tables, wait};
	ErrorData *error = attempt_call(publish_tables, &round);
	JobTable *table;

	if (error == NULL)
	{
		/* Whoever pauses or cancels has stopped us first, unless we were slow to die. */
		if (!job_is_runnable(job_lock(job_id)))
			process_exit(true);
		return true;
	}
	if (lock_wait_gave_up(wait, error))
		return false;
	if (round.current == NULL || fault_kind(error) == FAULT_PASSING ||
		fault_kind(error) == FAULT_SOURCE_AWAY)
		ReThrowError(error);

	table = table_get(job_id, round.current->number);
	table->error = fault_to_json(error_about_table(table, error));
	table_save(table);
	transaction_next();
	ThrowErrorData(error);
	pg_unreachable();
}

static void
await_turn(int64 job_id, LockWait *wait, TimestampTz since)
{
	do
	{
		if (TimestampDifferenceExceeds(since, GetCurrentTimestamp(),
									   REPORT_WAIT_AFTER_MS) &&
			!event_is_latest(job_id, "publish_waiting"))
			event_insert(
				job_id, "publish_waiting", wait->description,
				"The job tries again when that transaction has ended, and blocks nobody meanwhile.");
		transaction_next();
		MemoryContextReset(CurrentMemoryContext);
	} while (lock_wait_pause(wait));
}

/* Called in a transaction, and returns in another. */
void
publish_job(int64 job_id)
{
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "bulkload publish", ALLOCSET_DEFAULT_SIZES);
	LockWait *wait = palloc0(sizeof(LockWait));
	TimestampTz since = GetCurrentTimestamp();
	List *ready = NIL;

	foreach_ptr (JobTable, table, table_list(job_id))
		if (table->step == STEP_READY)
			ready = lappend(ready, table);

	foreach_ptr (List, tables, graph_publishing_order(ready, NIL, job_get(job_id)->mode))
	{
		MemoryContext old = MemoryContextSwitchTo(scratch);

		while (!try_to_publish(job_id, tables, wait))
			await_turn(job_id, wait, since);
		transaction_next();
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	}
}
