/*
 * stage_writer.c
 *		Sending a batch's rows to a stage, a few megabytes at a time.
 *
 * They go as an array of the work table's row type, from which Citus copies them to the
 * shards.  Nothing is written on the coordinator.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "utils/array.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "compat.h"
#include "shard/shard.h"

/* For all the writers of a batch. */
#define BUFFER_BYTES (8 * 1024 * 1024)

struct StageWriter
{
	Extent extent; /* has rows, but no pages */
	TupleDesc desc;
	AttrNumber placing; /* the column that decides the shard */
	char *sql;
	Size room;

	MemoryContext context;
	ArrayBuildState *rows; /* NULL if none is waiting */
};

/* NULL if the work table has no stage. */
StageWriter *
stage_writer_begin(Relation work, const Task *task, int writer_count)
{
	Oid stage = stage_or_work_table(RelationGetRelid(work));
	StageWriter *writer;

	if (stage == RelationGetRelid(work))
		return NULL;
	writer = palloc0(sizeof(StageWriter));
	writer->extent.work_table = RelationGetRelid(work);
	writer->desc = CreateTupleDescCopy(work->rd_att);
	writer->placing = get_attnum(RelationGetRelid(work), citus_hash_column(stage));
	writer->sql = psprintf("INSERT INTO %s SELECT r.*, " INT64_FORMAT
						   " FROM pg_catalog.unnest($1) AS r",
						   relation_name(stage), stage_tag(task));
	writer->room = BUFFER_BYTES / writer_count;
	writer->context = AllocSetContextCreate(CurrentMemoryContext, "bulkload stage",
											ALLOCSET_DEFAULT_SIZES);

	/* Such an INSERT commits in two phases; see citus_enlist(). */
	ForceSyncCommit();
	return writer;
}

static void
send_rows(StageWriter *writer)
{
	MemoryContext old = MemoryContextSwitchTo(writer->context);
	int level = NewGUCNestLevel();
	SqlArg rows = {get_array_type(writer->desc->tdtypeid),
				   makeMdArrayResult(writer->rows, 1, &writer->rows->nelems, (int[]){1},
									 writer->context, false)};

	/* unnest() stores its rows, and must not do that on disk. */
	scope_set("work_mem", "1GB");

	/* Or else each shard would cost its node a new process, for each batch. */
	scope_set("citus.max_adaptive_executor_pool_size", "1");
	writer->extent.rows += shard_run(writer->sql, &rows, 1);
	AtEOXact_GUC(false, level);
	MemoryContextSwitchTo(old);
	MemoryContextReset(writer->context);
	writer->rows = NULL;
}

/* The caller must not be in a subtransaction that may be rolled back. */
void
stage_writer_put(StageWriter *writer, HeapTuple tuple)
{
	MemoryContext old = MemoryContextSwitchTo(writer->context);
	Datum row = heap_copy_tuple_as_datum(tuple, writer->desc);

	if (heap_attisnull(tuple, writer->placing, writer->desc))
		ereport(
			ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
			errmsg("distribution column \"%s\" is null in the source",
				   NameStr(TupleDescAttr(writer->desc, writer->placing - 1)->attname)),
			errhint("Leave such rows out with \"filter\", or mend the source and resume "
					"the job."));
	if (writer->rows == NULL)
		writer->rows = initArrayResult(writer->desc->tdtypeid, writer->context, false);
	accumArrayResult(writer->rows, row, false, writer->desc->tdtypeid, writer->context);
	pfree(DatumGetPointer(row));
	MemoryContextSwitchTo(old);
	if (MemoryContextMemAllocated(writer->context, false) >= writer->room)
		send_rows(writer);
}

const Extent *
stage_writer_finish(StageWriter *writer)
{
	if (writer->rows != NULL)
		send_rows(writer);
	return &writer->extent;
}
