/*
 * loader.c
 *		The inner loop: from a reader, through the shaper, to page writers.
 *
 * Rows that need shaping may fail, and are shaped inside a subtransaction, the
 * guard.  It stays open from row to row, so good rows pay next to nothing for it,
 * and is closed before anything is written that its rollback would undo.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/table.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "shard/shard.h"
#include "target/inspect.h"
#include "target/page_writer.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "worker/process.h"
#include "worker/tasks.h"

#define REPORT_EVERY_BYTES (32 * 1024)

/* A job that has been idle may catch up on this much of its allowance. */
#define BURST_US 100000

typedef struct Outlet
{
	Oid leaf;
	PageWriter *writer;
	StageWriter *stage; /* in its place, for rows that wait on other servers */
	bool may_overflow;	/* a row may be too big even after TOAST */
} Outlet;

typedef struct Loader
{
	const JobTable *table;
	Task *task;
	const RowPlan *plan;
	Relation target; /* NULL for a staged table */
	Shaper *shaper;
	Rejects *rejects;

	HTAB *outlets;
	Outlet *last_outlet;
	int leaf_count;
	List *spare; /* Extents to write over */

	bool is_guarded;
	bool guards_each_row;
	Attempt guard;
	MemoryContext error_context;

	int64 reported_rows;
	int64 reported_bytes;
} Loader;

static void
close_guard(Loader *loader)
{
	if (loader->is_guarded)
		attempt_keep(loader->guard);
	loader->is_guarded = false;
}

static void
open_writer(Loader *loader, Outlet *outlet, TupleDesc layout)
{
	Work *work = work_for_leaf(loader->table->job_id, outlet->leaf);
	const Extent *spare = NULL;
	Relation rel;

	if (work == NULL)
		ereport(ERROR, errcode(ERRCODE_WORK_TABLE_LOST),
				errmsg("a partition has no work table"));
	rel = work_table_open(work->relid, work->filenode, RowExclusiveLock);
	work_table_check_layout(rel, layout);

	/* Sealing takes a stronger lock once all batches are in.  We may be too late. */
	task_check_claim(loader->task);

	foreach_ptr (Extent, extent, loader->spare)
		if (extent->work_table == work->relid)
			spare = extent;
	outlet->stage = stage_writer_begin(rel, loader->task, loader->leaf_count);
	if (outlet->stage != NULL)
		table_close(rel, NoLock);
	outlet->writer =
		outlet->stage ? NULL : page_writer_begin(rel, loader->leaf_count, spare);
}

static bool
may_overflow(TupleDesc layout)
{
	Size size = MAXALIGN(SizeofHeapTupleHeader + BITMAPLEN(layout->natts));

	for (int i = 0; i < layout->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(layout, i);

		if (column->attlen < 0 && column->attstorage == TYPSTORAGE_PLAIN)
			return true;
		size += MAXALIGN(column->attlen < 0 ? TOAST_POINTER_SIZE : column->attlen) +
				MAXIMUM_ALIGNOF;
	}
	return size > MaxHeapTupleSize;
}

static Outlet *
outlet_for(Loader *loader, Relation leaf)
{
	Oid relid = leaf ? RelationGetRelid(leaf) : loader->table->target;
	bool found;

	if (likely(loader->last_outlet != NULL && loader->last_outlet->leaf == relid))
		return loader->last_outlet;
	loader->last_outlet = hash_search(loader->outlets, &relid, HASH_ENTER, &found);
	if (!found)
	{
		TupleDesc layout = leaf ? RelationGetDescr(leaf) : loader->plan->recipe.output;

		close_guard(loader);
		open_writer(loader, loader->last_outlet, layout);
		loader->last_outlet->may_overflow = may_overflow(layout);
	}
	return loader->last_outlet;
}

static void
reject_row(Loader *loader, HeapTuple tuple, const char *column)
{
	MemoryContext old = loader->guard.context;
	ErrorData *error;

	loader->guard.context = loader->error_context;
	loader->is_guarded = false;
	error = attempt_catch(loader->guard);
	if (column != NULL)
		error->message = psprintf("%s, for column \"%s\"", error->message, column);
	if (!fault_blames_row(error))
		ThrowErrorData(error);

	rejects_add(loader->rejects, error, bad_row_json(loader->plan->format.desc, tuple));
	MemoryContextSwitchTo(old);
	MemoryContextReset(loader->error_context);
}

/* NULL if the row is filtered out or set aside. */
static pg_noinline HeapTuple
shape_guarded(Loader *loader, HeapTuple tuple, Relation *leaf)
{
	HeapTuple volatile shaped = NULL;

	if (!loader->is_guarded)
		loader->guard = attempt_begin();
	loader->is_guarded = true;

	PG_TRY();
	{
		shaped = shaper_shape(loader->shaper, tuple, leaf);
	}
	PG_CATCH();
	{
		reject_row(loader, tuple, shaper_failed_column(loader->shaper));
	}
	PG_END_TRY();

	if (loader->guards_each_row)
		close_guard(loader);
	return shaped;
}

/* For a row that takes more than private memory.  False if it is set aside. */
static pg_noinline bool
put_slowly(Loader *loader, const Outlet *outlet, HeapTuple shaped, HeapTuple fetched)
{
	close_guard(loader);
	if (outlet->stage != NULL)
	{
		stage_writer_put(outlet->stage, shaped);
		return true;
	}
	if (!outlet->may_overflow)
	{
		page_writer_put(outlet->writer, shaped);
		return true;
	}

	loader->guard = attempt_begin();
	PG_TRY();
	{
		page_writer_put(outlet->writer, shaped);
	}
	PG_CATCH();
	{
		reject_row(loader, fetched, NULL);
		return false;
	}
	PG_END_TRY();
	attempt_keep(loader->guard);
	return true;
}

/* All of a job's workers draw on one allowance. */
static void
obey_max_rate(int64 bytes)
{
	JobEntry *entry = me->entry;
	int64 rate = entry->max_rate;
	TimestampTz now, until;

	if (rate == 0)
		return;
	now = GetCurrentTimestamp();
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	until = entry->paid_until =
		Max(entry->paid_until, now - BURST_US) + bytes * USECS_PER_SEC / rate;
	LWLockRelease(shared->lock);

	while (entry->max_rate == rate && (now = GetCurrentTimestamp()) < until)
		progress_sleep(TimestampDifferenceMilliseconds(now, until));
}

static void
report_progress(Loader *loader, const Reader *reader)
{
	int64 bytes = reader->bytes - loader->reported_bytes;

	progress_add(loader->task->rows_loaded - loader->reported_rows, bytes);
	loader->reported_rows = loader->task->rows_loaded;
	loader->reported_bytes = reader->bytes;
	obey_max_rate(bytes);
	CHECK_FOR_INTERRUPTS();
}

static void
load_rows(Loader *loader, Reader *reader)
{
	Task *task = loader->task;
	HeapTuple fetched;

	/* A reader cannot count the rows that a local filter keeps. */
	while ((loader->table->local_filter == NULL || task->rows_loaded != task->quota) &&
		   (fetched = reader->next(reader)) != NULL)
	{
		Relation leaf = loader->target;
		HeapTuple tuple = fetched;

		task->rows_read++;
		if (!shaper_can_pass(loader->shaper, fetched))
		{
			tuple = shape_guarded(loader, fetched, &leaf);
			if (task->rows_read % 64 == 0)
				progress_beat();
		}
		if (tuple != NULL)
		{
			Outlet *outlet = outlet_for(loader, leaf);

			if ((outlet->writer && page_writer_try_put(outlet->writer, tuple)) ||
				put_slowly(loader, outlet, tuple, fetched))
				task->rows_loaded++;
		}
		if (reader->bytes - loader->reported_bytes >= REPORT_EVERY_BYTES)
			report_progress(loader, reader);
	}
}

/*
 * Load all that the reader yields, and record the pages; the results are left in
 * the task.  "target" is NULL if the rows are only staged.
 */
void
load_batch(const Job *job, const JobTable *table, Task *task, const RowPlan *plan,
		   Relation target, Reader *reader)
{
	HASHCTL shape = {.keysize = sizeof(Oid),
					 .entrysize = sizeof(Outlet),
					 .hcxt = CurrentMemoryContext};
	Loader loader = {table,
					 task,
					 plan,
					 target,
					 shaper_begin(&plan->recipe, target),
					 rejects_begin(job, table, task->id)};
	HASH_SEQ_STATUS outlets;
	Outlet *outlet;

	loader.outlets = hash_create("bulkload outlets", 16, &shape,
								 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	loader.leaf_count = target ? list_length(target_leaves(table->target)) : 1;
	loader.guards_each_row =
		loader.rejects->sink.tolerant && shaper_has_side_effects(loader.shaper);
	loader.error_context = AllocSetContextCreate(CurrentMemoryContext, "bulkload bad row",
												 ALLOCSET_SMALL_SIZES);

	/* An earlier attempt that will not die may still be writing to the same pages. */
	if (transaction_lock_key(task->id, false) && task->attempt > 1)
		loader.spare = extent_list_of_task(task);

	task->rows_read = task->rows_loaded = 0;
	load_rows(&loader, reader);
	close_guard(&loader);
	report_progress(&loader, reader);
	task->bytes_read = reader->bytes;
	shaper_end(loader.shaper);

	task_check_claim(task);
	if (task->attempt > 1)
		extent_delete_spare(task);
	hash_seq_init(&outlets, loader.outlets);
	while ((outlet = hash_seq_search(&outlets)) != NULL)
		extent_save(task, outlet->stage ? stage_writer_finish(outlet->stage) :
										  page_writer_finish(outlet->writer));
	rejects_end(loader.rejects);
}
