/*
 * steps.c
 *		Moving a table from step to step.
 *
 *		planning	has no tasks; the leader is to plan it (again)
 *		preparing	its work tables are being created
 *		reading		its batches are being copied, or proved
 *		sealing		its work tables are being cleared of stray pages
 *		indexing	their indexes are being built, or their key checked
 *		ready		waits for the job's other tables
 *		applying	its rows are going into the live target
 *		finishing	is published or applied; its work tables are being dropped
 *		complete, skipped
 *
 * Whoever completes a step's last task queues those of the next, in the same
 * transaction.  From "ready" the leader moves a table on, and it sends tables back
 * to "reading" when it takes a new snapshot.
 */
#include "postgres.h"

#include "catalog/segment.h"
#include "compat.h"
#include "target/draft.h"
#include "target/inspect.h"
#include "target/work_table.h"
#include "worker/tasks.h"

/* A leaf that is filled row by row keeps up its own; twins only find its bad rows. */
List *
steps_indexes_to_build(const Job *job, const JobTable *table, Oid leaf)
{
	List *indexes = NIL;

	if (!mode_publishes(job->mode))
		return NIL;
	foreach_oid (index, target_indexes(leaf))
		if (table->direct ||
			(options_max_errors(job, table) > 0 && target_index_constrains(index)))
			indexes = lappend_oid(indexes, index);
	return indexes;
}

static void
add_index_tasks(const Job *job, const JobTable *table)
{
	List *works = work_list(table);

	foreach_ptr (Work, work, works)
	{
		List *indexes = steps_indexes_to_build(job, table, work->leaf);

		foreach_oid (index, indexes)
			if (!OidIsValid(work_index_find(work->relid, index)))
				task_add(table, TASK_INDEX, work->relid, index,
						 table->bytes / list_length(works) / list_length(indexes));
		if ((job->mode == MODE_UPSERT || job->mode == MODE_MERGE) &&
			!table->key_is_unique)
			task_add(table, TASK_KEY, work->relid, InvalidOid, 0);
	}
}

static Step
begin_next_step(const Job *job, const JobTable *table)
{
	switch (table->step)
	{
		case STEP_PREPARING:
			batches_release(table);
			return STEP_READING;
		case STEP_READING:
			foreach_ptr (Work, work, work_list(table))
				task_add(table, TASK_SEAL, work->relid, InvalidOid, 0);
			return STEP_SEALING;
		case STEP_SEALING:
			batches_check_row_count(table);
			add_index_tasks(job, table);
			return STEP_INDEXING;
		case STEP_INDEXING:
			return STEP_READY;
		case STEP_FINISHING:
			return STEP_COMPLETE;
		default:
			return table->step;
	}
}

/* The caller holds the table's row lock.  Returns whether there may be new tasks. */
bool
steps_advance(const Job *job, JobTable *table)
{
	Step first = table->step;

	while (task_table_is_idle(table))
	{
		Step next = begin_next_step(job, table);

		if (next == table->step)
			break;
		table->step = next;
	}
	if (table->step == first)
		return false;
	table_save(table);
	return table->step < STEP_READY;
}

/* Move a target that the job has created into place, unless that is done. */
void
steps_reveal_target(const JobTable *table)
{
	if (table->creates_target && work_forget_draft(table))
		draft_publish(table->target, table->target_schema);
}

void
steps_begin_finishing(JobTable *table)
{
	table->step = STEP_FINISHING;
	table_save(table);
	task_add(table, TASK_FINISH, InvalidOid, InvalidOid, 0);
}
