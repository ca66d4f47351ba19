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

#include "catalog/event.h"
#include "plan/graph.h"
#include "plan/plan.h"
#include "settings.h"
#include "shard/shard.h"
#include "target/work_table.h"
#include "util/fault.h"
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

	statement->only = options_parse(table->options)->without != NIL &&
					  mapping->target->rd_rel->relkind == RELKIND_RELATION;
	mapping_close(mapping);
	return statement;
}

/* A rewrite would have moved rows from one batch to another. */
static Oid
lock_work_table(const JobTable *table, LOCKMODE lockmode)
{
	Work *work = linitial(work_list(table));

	table_close(work_table_open(work->relid, work->filenode, lockmode), NoLock);
	return work->relid;
}

static Portion *
whole_table(const Job *job, const JobTable *table)
{
	Portion *portion = palloc0(sizeof(Portion));

	portion->statement = table_statement(job, table);
	portion->work = lock_work_table(table, AccessShareLock);
	portion->span = row_span_of_table(portion->work);
	return portion;
}

/* MERGE allows a repeated key that matches no row, but only if it sees both at once. */
void
run_key(const Job *job, JobTable *table, Task *task)
{
	char *repeated;

	progress_activity("checking the key of %s", table->source_name);
	repeated = statement_repeated_key(table_statement(job, table),
									  stage_or_work_table(task->work_table));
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

static bool
is_divisible(const JobTable *table, const Portion *whole)
{
	return !table->indivisible &&
		   target_inspect(table->target)->needs_one_statement == NULL &&
		   statement_is_divisible(whole->statement) && apply_can_use_index(whole);
}

static void
enqueue_batches(const Job *job, const JobTable *table, const Portion *whole)
{
	int64 pages = row_span_pages(whole->span);
	int64 even =
		Max(pages / ((int64) job->workers * BATCHES_PER_WORKER) + 1, LEAST_BATCH_PAGES);
	int64 step = Min(even, (int64) settings.checkpoint_size * 1024 / BLCKSZ);

	for (int64 first = 0; first < pages; first += step)
	{
		Range range = {.first_page = first, .end_page = Min(first + step, pages)};

		task_add_apply(table, whole->work, &range,
					   table->bytes / pages * (range.end_page - first));
	}
}

typedef struct Division
{
	const Job *job;
	const JobTable *table;
	Portion *whole; /* NULL if the table has to be taken at once */
} Division;

static void
divide(void *argument)
{
	Division *division = argument;
	Portion *whole = whole_table(division->job, division->table);

	if (is_divisible(division->table, whole))
		division->whole = whole;
}

static void
enqueue_group(const Job *job, const TableGroup *group)
{
	JobTable *first = linitial(group->tables);
	Division division = {job, first};

	foreach_ptr (JobTable, table, group->tables)
	{
		steps_reveal_target(table);
		table->step = STEP_APPLYING;
		table->apply_group = first->number;
		table_save(table);
	}

	/* An error is left for the task to meet, where it fails just this table. */
	if (!group->is_circular)
		(void) attempt_dry_run(divide, &division);
	if (division.whole != NULL)
		enqueue_batches(job, first, division.whole);
	else
		task_add_apply(first, InvalidOid, &range_of(NULL, NULL), first->bytes);
}

static bool
any_deletes(const Job *job, const List *tables)
{
	foreach_ptr (JobTable, table, tables)
		if (statement_deletes(table_statement(job, table)))
			return true;
	return false;
}

/* Inserts want parents first and deletes children; a merge with both takes all. */
static List *
unite_deleting_families(const Job *job, const List *groups)
{
	List *result = NIL;
	Bitmapset *seen = NULL;

	foreach_ptr (TableGroup, group, groups)
	{
		TableGroup *family;
		List *members = NIL;

		if (bms_is_member(group->family, seen))
			continue;
		seen = bms_add_member(seen, group->family);
		family = palloc0(sizeof(TableGroup));
		family->is_circular = true;
		foreach_ptr (TableGroup, member, groups)
			if (member->family == group->family)
			{
				members = lappend(members, member);
				family->tables = list_concat(family->tables, member->tables);
			}
		if (list_length(members) > 1 && any_deletes(job, family->tables))
			members = list_make1(family);
		result = list_concat(result, members);
	}
	return result;
}

/* With no task left: close the last wave and start the next.  False if there is none. */
bool
apply_next_wave(const Job *job)
{
	List *ready = NIL;
	List *groups;

	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->step == STEP_APPLYING)
			steps_begin_finishing(table);
		else if (table->step == STEP_READY)
			ready = lappend(ready, table);

	groups = graph_groups(ready, job->mode == MODE_DELETE);
	if (job->mode == MODE_MERGE)
		groups = unite_deleting_families(job, groups);
	foreach_ptr (TableGroup, group, groups)
		if (!group->must_wait)
			enqueue_group(job, group);
	return ready != NIL;
}

/* A row that was set aside would count as gone from the source. */
static void
check_source_is_whole(const JobTable *table, const Statement *statement)
{
	if (statement_spans_source(statement) && reject_count(table) > 0)
		ereport(
			ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("WHEN NOT MATCHED BY SOURCE needs every row of %s",
				   table->source_name),
			errhint(
				"Mend the rows in bulkload.rejects on the source, and resume the job."));
}

static void
apply_group(const Job *job, const JobTable *first, Task *task, Rejects *rejects)
{
	List *members = NIL;
	List *portions = NIL;
	int64 tolerated = 0;
	ListCell *member, *portion;

	foreach_ptr (JobTable, table, table_list(job->id))
		if (table->step == STEP_APPLYING && table->apply_group == first->number)
		{
			members = lappend(members, table);
			portions = lappend(portions, whole_table(job, table));
			check_source_is_whole(table, ((Portion *) llast(portions))->statement);
			tolerated += Min(options_max_errors(job, table), PG_INT32_MAX);
		}
	if (shard_is_target(first->target))
		foreach_ptr (Portion, whole, portions)
			shard_apply(whole);
	else
		apply_together(portions, &rejects->sink, tolerated);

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
		Portion portion = {
			table_statement(job, table), task->work_table,
			row_span_of_pages(task->range.first_page, task->range.end_page)};

		/* After a deadlock, most likely with another batch, go alone. */
		lock_work_table(table, task->failures > 0 ? ExclusiveLock : RowShareLock);
		if (shard_is_target(table->target))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("target %s was sharded while rows were being applied",
						   table_target_name(table)),
					errhint("Undo that and resume the job, or cancel the job."));
		apply_batch(&portion, &rejects->sink);
		task->counts = portion.counts;
	}
	rejects_end(rejects);
}
