/*
 * key_checks.c
 *		Which foreign keys are checked when, and against which rows.
 *
 * A key with both sides in work tables is a task, since nobody can change those.
 * Any other is checked by the leader as it publishes, with the tables that are not
 * the job's locked against writes until the commit.
 */
#include "postgres.h"

#include "shard/shard.h"
#include "target/foreign_key.h"
#include "target/inspect.h"
#include "util/fault.h"
#include "util/oids.h"
#include "worker/process.h"
#include "worker/tasks.h"

struct KeyCheck
{
	Oid constraint;
	List *referencing;
	List *referenced;
	Oid leaf; /* one of the job's, on the referencing side if there is any */
};

static List *
leaves_of(const List *tables, bool direct_only)
{
	List *leaves = NIL;

	foreach_ptr (JobTable, table, tables)
		if (table->direct || !direct_only)
			leaves = list_concat(leaves, target_leaves(table->target));
	list_sort(leaves, list_oid_cmp);
	return leaves;
}

static bool
all_among(const List *leaves, const List *sorted)
{
	foreach_oid (leaf, leaves)
		if (!sorted_oids_hold(sorted, leaf))
			return false;
	return true;
}

static bool
is_all_in(const ForeignKey *key, const List *sorted)
{
	return all_among(key->referencing, sorted) && all_among(key->referenced, sorted);
}

/*
 * The leaves' work tables; one that has none stands for itself, or with "only",
 * for nothing.
 */
static List *
work_tables_of(const Job *job, const List *leaves, bool only)
{
	List *relids = NIL;

	foreach_oid (leaf, leaves)
	{
		Work *work = work_for_leaf(job->id, leaf);

		if (work != NULL || !only)
			relids = lappend_oid(relids, work ? work->relid : leaf);
	}
	return relids;
}

/* Where bad rows are tolerated, every key gets a task, in which they can be removed. */
void
key_checks_enqueue(const Job *job)
{
	List *tables = table_list(job->id);
	List *direct = leaves_of(tables, true);

	task_delete_kind(job->id, TASK_FOREIGN_KEY);
	foreach_ptr (ForeignKey, key, foreign_keys_touching(leaves_of(tables, false)))
	{
		List *works = key->is_valid ? work_tables_of(job, key->referencing, true) : NIL;
		JobTable *table =
			works ? table_get(job->id, work_get(linitial_oid(works))->table_no) : NULL;

		if (table != NULL &&
			(is_all_in(key, direct) || options_max_errors(job, table) > 0))
			task_add(table, TASK_FOREIGN_KEY, InvalidOid, key->oid, 0);
	}
}

/* Leaves in rows_read how many rows it removed. */
void
run_foreign_key(const Job *job, JobTable *table, Task *task)
{
	ForeignKey *key = foreign_key_get(task->object);
	Rejects *rejects = rejects_begin(job, table, -1);
	List *referencing;

	if (key == NULL)
		return;
	referencing = work_tables_of(job, key->referencing, true);
	foreach_oid (work, rejects->sink.tolerant ? referencing : NIL)
		LockRelationOid(work, ExclusiveLock);
	foreign_key_check(key->oid, referencing, work_tables_of(job, key->referenced, false),
					  &rejects->sink, options_max_errors(job, table));
	rejects_end(rejects);
	task->rows_read = rejects->count;
}

/* If so, others may have referred to those rows, and all keys need checking again. */
bool
key_checks_removed_rows(const Job *job)
{
	foreach_ptr (Task, task, task_list_complete(job->id, TASK_FOREIGN_KEY))
		if (task->rows_read > 0)
			return true;
	return false;
}

/* What each leaf will hold: its work table's rows if it is about to be swapped. */
static List *
future_rows(const Job *job, const List *leaves, const List *direct, const List *own,
			List **outside)
{
	List *relids = NIL;

	foreach_oid (leaf, leaves)
	{
		if (!sorted_oids_hold(own, leaf))
			*outside = list_append_unique_oid(*outside, leaf);
		relids = lappend_oid(relids, sorted_oids_hold(direct, leaf) ?
										 work_for_leaf(job->id, leaf)->relid :
										 leaf);
	}
	return relids;
}

/*
 * The checks that publishing these tables still needs, and the other tables that
 * they read.
 */
List *
key_checks_left(const Job *job, const List *tables, List **outside)
{
	List *own = leaves_of(tables, false);
	List *direct = leaves_of(tables, true);
	List *done = NIL;
	List *checks = NIL;

	foreach_ptr (Task, task, task_list_complete(job->id, TASK_FOREIGN_KEY))
		done = lappend_oid(done, task->object);
	list_sort(done, list_oid_cmp);

	*outside = NIL;
	foreach_ptr (ForeignKey, key, foreign_keys_touching(own))
	{
		KeyCheck *check = palloc0(sizeof(KeyCheck));
		bool loses_rows = false;
		List *referencing = NIL;

		if (!key->is_valid ||
			(sorted_oids_hold(done, key->oid) && is_all_in(key, direct)))
			continue;

		/* Rows that stay can be orphaned only by rows that go. */
		foreach_oid (leaf, key->referenced)
			loses_rows |= job->mode == MODE_REPLACE && sorted_oids_hold(own, leaf);
		foreach_oid (leaf, key->referencing)
			if (loses_rows || sorted_oids_hold(own, leaf))
				referencing = lappend_oid(referencing, leaf);

		/* The nodes of Citus check rows as they arrive. */
		if (referencing == NIL || target_is_in_citus(linitial_oid(referencing)))
			continue;

		foreach_oid (leaf, list_concat_copy(key->referenced, key->referencing))
			if (sorted_oids_hold(own, leaf))
				check->leaf = leaf;
		check->constraint = key->oid;
		check->referencing = future_rows(job, referencing, direct, own, outside);
		check->referenced = future_rows(job, key->referenced, direct, own, outside);
		checks = lappend(checks, check);
	}
	return checks;
}

/* The table that fails if the key does not hold. */
JobTable *
key_check_table(const Job *job, const KeyCheck *check)
{
	return table_get(job->id, work_for_leaf(job->id, check->leaf)->table_no);
}

static void
run_check(void *argument)
{
	const KeyCheck *check = argument;

	foreign_key_check(check->constraint, check->referencing, check->referenced, NULL, 0);
}

/* The planner's locks on indexes are given back. */
void
key_check_run(const KeyCheck *check)
{
	ErrorData *error = attempt_dry_run(run_check, unconstify(KeyCheck *, check));

	if (error != NULL)
		ReThrowError(error);
}
