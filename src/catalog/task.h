/*
 * task.h
 *		The queue: rows of bulkload.task.
 */
#ifndef BULKLOAD_TASK_H
#define BULKLOAD_TASK_H

#include "catalog/table.h"
#include "source/range.h"
#include "target/counts.h"

typedef enum TaskKind
{
	TASK_PREPARE,	  /* create the work tables */
	TASK_READ,		  /* copy one batch into them */
	TASK_SEAL,		  /* close one work table */
	TASK_INDEX,		  /* build one index on it */
	TASK_SEQUENCES,	  /* find how far the table's sequences must move */
	TASK_KEY,		  /* look for a key that the source holds twice */
	TASK_FOREIGN_KEY, /* check one foreign key of one work table */
	TASK_APPLY,		  /* run the mode's statement over some of its pages */
	TASK_FINISH		  /* drop the work tables and analyze */
} TaskKind;

typedef struct Task
{
	int64 id;
	int64 job_id;
	int table_no;
	TaskKind kind;
	int attempt;
	int failures;
	int pid;
	Oid work_table;
	Oid object;
	int64 segment_id;
	Range range;
	int64 weight;
	int64 quota; /* -1 until it is reserved */

	/* Results.  A read that has an epoch when it is claimed awaits the proof. */
	int epoch;
	int64 rows_read;
	int64 rows_loaded;
	int64 bytes_read;
	ApplyCounts counts;
} Task;

extern void task_add(const JobTable *table, TaskKind kind, Oid work_table, Oid object,
					 int64 weight);
extern void task_add_apply(const JobTable *table, Oid work_table, const Range *range,
						   int64 weight);
extern void task_add_applied(const JobTable *table, ApplyCounts counts);

extern Task *task_claim(int64 job_id, const List *passed_tables);
extern void task_check_claim(const Task *task);
extern void task_complete(const Task *task);
extern bool task_retry(const Task *task, bool counted, long delay_ms);
extern bool task_fail(const Task *task, const ErrorData *error);
extern void task_halt(int64 job_id, int table_no);

extern List *task_list_reads(const JobTable *table);
extern List *task_list_running(int64 job_id);
extern void task_release_running(int64 job_id);
extern void task_revive(int64 job_id);
extern void task_delete_kind(int64 job_id, TaskKind kind);
extern void task_delete_applying(const JobTable *table);
extern List *task_list_complete(int64 job_id, TaskKind kind);

extern bool task_table_is_idle(const JobTable *table);
extern int task_count_running(const JobTable *table);
extern int task_count_failed(const JobTable *table);
extern int task_count_runnable(int64 job_id, int limit);

#endif
