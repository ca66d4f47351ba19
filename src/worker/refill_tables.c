/*
 * refill_tables.c
 *		Filling those targets of "copy" and "replace" that take their rows one by one.
 *
 * Only now can a trigger turn a row down, and other rows may refer to that one.  Then
 * the filling is undone, the work tables lose the row and its dependants, and it
 * begins again.
 */
#include "postgres.h"

#include "compat.h"
#include "plan/plan.h"
#include "shard/shard.h"
#include "target/foreign_key.h"
#include "target/inspect.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "worker/process.h"
#include "worker/tasks.h"

typedef struct Refusal
{
	const JobTable *table;
	const Work *work;
	List *rows; /* BadRows */
} Refusal;

typedef struct Filling
{
	const Job *job;
	const List *tables;
	JobTable **current;
	List *refusals;
	bool leaves_orphans;
} Filling;

static void
fill_table(Filling *filling, const JobTable *table)
{
	Rejects *rejects = rejects_begin(filling->job, table, -1);

	if (filling->job->mode == MODE_COPY)
		plan_check_empty(table);
	else
		refill_clear(table->target);

	apply_check_constraints_at_once();
	refill_statement_triggers(table->target, true);
	foreach_ptr (Work, work, work_list(table))
	{
		Refusal *refusal = palloc(sizeof(Refusal));

		*refusal = (Refusal){table, work};
		if (target_is_remote(work->leaf))
			shard_publish(work);
		else
			refusal->rows = refill_insert(work->leaf, work->relid, &rejects->sink);
		if (refusal->rows != NIL)
			filling->refusals = lappend(filling->refusals, refusal);
	}
	refill_statement_triggers(table->target, false);
	rejects_end(rejects);
}

/* Other servers enforce foreign keys at once, so the rows that refer go first. */
static void
clear_remote_leaves(const Filling *filling)
{
	shard_check_replaced(filling->tables);
	for (int i = list_length(filling->tables) - 1; i >= 0; i--)
	{
		JobTable *table = *filling->current = list_nth(filling->tables, i);

		foreach_oid (leaf, table->direct ? NIL : target_leaves(table->target))
			if (target_is_remote(leaf))
				shard_clear(leaf, NULL);
	}
}

static bool
is_referred_to(Oid leaf)
{
	foreach_ptr (ForeignKey, key, foreign_keys_touching(list_make1_oid(leaf)))
		if (key->is_valid && list_member_oid(key->referenced, leaf))
			return true;
	return false;
}

static void
fill_tables(void *argument)
{
	Filling *filling = argument;

	if (filling->job->mode == MODE_REPLACE)
		clear_remote_leaves(filling);
	foreach_ptr (JobTable, table, filling->tables)
	{
		if (table->direct)
			continue;
		*filling->current = table;
		progress_activity("inserting rows into %s", table_target_name(table));
		if (!target_is_remote(table->target))
			fill_table(filling, table);
		else
			foreach_ptr (Work, work, work_list(table))
				shard_publish(work);
	}

	foreach_ptr (Refusal, refusal, filling->refusals)
		filling->leaves_orphans |= is_referred_to(refusal->work->leaf);
	if (filling->leaves_orphans)
		elog(ERROR, "the filling has to be undone");
}

/* Returns whether any were found. */
static bool
remove_orphans(const Filling *filling)
{
	bool found = false;

	foreach_ptr (JobTable, table, filling->tables)
	{
		List *leaves = target_leaves(table->target);

		foreach_ptr (ForeignKey, key, foreign_keys_touching(leaves))
			if (key->is_valid && list_length(list_difference_oid(
									 leaves, key->referencing)) < list_length(leaves))
			{
				Task check = {.object = key->oid};

				run_foreign_key(filling->job, *filling->current = table, &check);
				found |= check.rows_read > 0;
			}
	}
	return found;
}

/* The caller has shut writers out.  After an error, *current is the table to blame. */
void
refill_tables(const Job *job, const List *tables, JobTable **current)
{
	for (;;)
	{
		Filling filling = {job, tables, current};
		ErrorData *error = attempt_call(fill_tables, &filling);

		if (error == NULL)
			return;
		if (!filling.leaves_orphans)
			ReThrowError(error);

		foreach_ptr (Refusal, refusal, filling.refusals)
		{
			Rejects *rejects = rejects_begin(job, refusal->table, -1);

			bad_rows_remove(&rejects->sink, refusal->work->relid, refusal->rows);
			rejects_end(rejects);
		}
		while (remove_orphans(&filling))
			CHECK_FOR_INTERRUPTS();
	}
}
