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

	progress_activity("inserting rows into %s", table_target_name(table));
	if (filling->job->mode == MODE_COPY)
		plan_check_empty(table);
	else
		refill_clear(table->target);

	apply_check_constraints_at_once();
	refill_statement_triggers(table->target, true);
	foreach_ptr (Work, work, work_list(table))
	{
		Refusal *refusal = palloc(sizeof(Refusal));

		if (shard_is_remote(work->leaf))
		{
			shard_publish(work, filling->job->mode);
			continue;
		}
		*refusal = (Refusal){table, work,
							 refill_insert(work->leaf, work->relid, &rejects->sink)};
		if (refusal->rows != NIL)
			filling->refusals = lappend(filling->refusals, refusal);
	}
	refill_statement_triggers(table->target, false);
	rejects_end(rejects);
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

	foreach_ptr (JobTable, table, filling->tables)
		if (!table->direct)
			fill_table(filling, *filling->current = table);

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
