/*
 * tasks.h
 *		What a worker does for each kind of task, and what follows from it.
 */
#ifndef BULKLOAD_TASKS_H
#define BULKLOAD_TASKS_H

#include "catalog/work.h"
#include "plan/columns.h"
#include "target/bad_row.h"

/*
 * A handler is called in a transaction.  It may commit and begin others; the last
 * is the one that completes the task.
 */
typedef void TaskHandler(const Job *job, JobTable *table, Task *task);

/* read_task.c */
extern TaskHandler run_read;
extern Source *worker_source(const JobTable *table);

/* build_tasks.c */
extern TaskHandler run_prepare, run_seal, run_index, run_sequences, run_finish;

/* apply_tasks.c */
extern TaskHandler run_key, run_apply;
extern bool apply_next_wave(const Job *job);

/* refill_tables.c */
extern void refill_tables(const Job *job, const List *tables, JobTable **current);

/* key_checks.c */
typedef struct KeyCheck KeyCheck;

extern TaskHandler run_foreign_key;
extern void key_checks_enqueue(const Job *job);
extern bool key_checks_removed_rows(const Job *job);
extern List *key_checks_left(const Job *job, const List *tables, List **outside);
extern JobTable *key_check_table(const Job *job, const KeyCheck *check);
extern void key_check_run(const KeyCheck *check);

/* steps.c */
extern bool steps_advance(const Job *job, JobTable *table);
extern void steps_reveal_target(const JobTable *table);
extern void steps_begin_finishing(JobTable *table);
extern List *steps_indexes_to_build(const Job *job, const JobTable *table, Oid leaf);

/* rejects.c */
typedef struct Rejects
{
	BadRowSink sink;
	const Job *job;
	int64 task_id;
	int64 count;

	/* for the table of the latest row */
	const JobTable *table;
	Oid work_table;
	int64 room; /* -1 until it is needed */
	ErrorData *first_error;
} Rejects;

extern Rejects *rejects_begin(const Job *job, const JobTable *table, int64 task_id);
extern void rejects_add(Rejects *rejects, ErrorData *error, Jsonb *row);
extern void rejects_end(Rejects *rejects);

/* loader.c */
extern void load_batch(const Job *job, const JobTable *table, Task *task,
					   const RowPlan *plan, Relation target, Reader *reader);

/* recovery.c */
extern void recover_task(const Task *task, ErrorData *error);
extern void recover_abandoned_task(const Task *task, const char *what_happened);
extern bool recover_source_away(int64 job_id, ErrorData *error);
extern ErrorData *error_about_table(const JobTable *table, ErrorData *error);

/* epoch.c */
extern void epoch_open(Job *job);
extern void epoch_watch(const Job *job);

/* publish.c */
extern void publish_job(int64 job_id);

#endif
