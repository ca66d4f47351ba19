/*
 * apply_tasks.c
 *		Applying staged rows to live targets: in what order, and in what portions.
 *
 * Tables go in waves, each after the tables that its foreign keys refer to; for
 * "delete", before them.  Within a wave, batches of pages run in parallel, and each
 * commits together with its task.  A table whose batches would not add up to one
 * statement is a single task, and so is a circle of tables.
 */
#include "postgres.h"

#include "access/table.h"

#include "plan/graph.h"
#include "plan/plan.h"
#include "settings.h"
#include "worker/process.h"
#include "worker/tasks.h"

#define BATCHES_PER_WORKER 2
#define LEAST_BATCH_PAGES 128

/* The statement outlives the mapping. */
static Statement *
table_statement(const Job *job, const JobTable *table)
{
	Mapping *mapping = mapping_open(job, table);
	Statement *statement = rows_statement(mapping, rows_plan(mapping));

	mapping_close(mapping);
	return statement;
}

static Oid
work_table_of(const JobTable *table)
{
	return ((Work *) linitial(work_list(table)))->relid;
}

static int64
count_pages(Oid work)
{
	Relation rel = table_open(work, AccessShareLock);
	int64 pages = RelationGetNumberOfBlocks(rel);

	table_close(rel, AccessShareLock);
	return pages;
}

/* MERGE allows a repeated key while it matches no row, but only if it sees both at once.
 */
void
run_key(const Job *job, JobTable *table, Task *task)
{
	char *repeated;

	progress_activity("checking the key of %s", table->source_name);
	repeated = statement_repeated_key(table_statement(job, table), task->work_table);
	if (repeated != NULL && job->mode == MODE_UPSERT)
		ereport(
			ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
			errmsg("the source has the same key more than once"),
			errdetail("Key %s is repeated.", repeated),
			errhint(
				"Choose a \"key\" that is unique, or mend the source and resume the job."));

	table = table_lock(job->id, table->number);
	table->indivisible = repeated != NULL;
	table_save(table);
}

/* Without an index, each batch would scan the whole target. */
static bool
is_divisible(const Job *job, const JobTable *table)
{
	Statement *statement = table_statement(job, table);

	return !table->indivisible &&
		   target_inspect(table->target)->needs_one_statement == NULL &&
		   !statement_spans_source(statement) &&
		   (statement->key == NIL || target_has_index_on(table->target, statement->key));
}

static void
enqueue_batches(const Job *job, const JobTable *table)
{
	Oid work = work_table_of(table);
	int64 pages = count_pages(work);
	int64 even =
		Max(pages / ((int64) job->workers * BATCHES_PER_WORKER) + 1, LEAST_BATCH_PAGES);
	int64 step = Min(even, (int64) settings.checkpoint_size * 1024 / BLCKSZ);

	for (int64 first = 0; first < pages; first += step)
	{
		Range range = {.first_page = first, .end_page = Min(first + step, pages)};

		task_add_apply(table, work, &range,
					   table->bytes / pages * (range.end_page - first));
	}
}

static void
enqueue_group(const Job *job, const TableGroup *group)
{
	JobTable *first = linitial(group->tables);

	foreach_ptr (JobTable, table, group->tables)
	{
		steps_reveal_target(table);
		table->step = STEP_APPLYING;
		table->apply_group = first->number;
		table_save(table);
	}
	if (!group->is_circular && is_divisible(job, first))
		enqueue_batches(job, first);
	else
		task_add_apply(first, InvalidOid, &range_of(NULL, NULL), first->bytes);
}

/* With no task left: close the last wave and start the next.  False if there is none. */
bool
apply_next_wave(const Job *job)
{
	List *ready = NIL;

	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->step == STEP_APPLYING)
			steps_begin_finishing(table);
		else if (table->step == STEP_READY)
			ready = lappend(ready, table);

	foreach_ptr (TableGroup, group, graph_groups(ready, job->mode == MODE_DELETE))
		if (!group->must_wait)
			enqueue_group(job, group);
	return ready != NIL;
}

static Portion *
whole_table(const Job *job, const JobTable *table)
{
	Portion *portion = palloc0(sizeof(Portion));

	portion->statement = table_statement(job, table);
	portion->work = work_table_of(table);
	portion->end_page = count_pages(portion->work);
	return portion;
}

static void
apply_group(const Job *job, const JobTable *first, Task *task, Rejects *rejects)
{
	List *members = NIL;
	List *portions = NIL;
	ListCell *member, *portion;

	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->step == STEP_APPLYING && table->apply_group == first->number)
		{
			members = lappend(members, table);
			portions = lappend(portions, whole_table(job, table));
			rejects->sink.tolerant |= options_max_errors(job, table) > 0;
		}
	apply_together(portions, &rejects->sink);

	forboth (member, members, portion, portions)
		if (((JobTable *) lfirst(member))->number == first->number)
			task->counts = ((Portion *) lfirst(portion))->counts;
		else
			task_add_applied(lfirst(member), ((Portion *) lfirst(portion))->counts);
}

void
run_apply(const Job *job, JobTable *table, Task *task)
{
	Rejects *rejects = rejects_begin(job, table, -1);

	progress_activity("applying rows to %s", table_target_name(table));
	if (!range_has_pages(&task->range))
		apply_group(job, table, task, rejects);
	else
	{
		Portion portion = {table_statement(job, table), task->work_table,
						   task->range.first_page, task->range.end_page};

		/* After a deadlock, most likely with another batch, go alone. */
		LockRelationOid(task->work_table,
						task->failures > 0 ? ExclusiveLock : RowShareLock);
		apply_batch(&portion, &rejects->sink);
		task->counts = portion.counts;
	}
	rejects_end(rejects);
}
