/*
 * table.h
 *		Rows of bulkload.job_table: one source and its target.
 */
#ifndef BULKLOAD_TABLE_H
#define BULKLOAD_TABLE_H

#include "catalog/job.h"

/* See worker/steps.c. */
typedef enum Step
{
	STEP_PLANNING,
	STEP_PREPARING,
	STEP_READING,
	STEP_SEALING,
	STEP_INDEXING,
	STEP_READY,
	STEP_APPLYING,
	STEP_FINISHING,
	STEP_COMPLETE,
	STEP_SKIPPED
} Step;

typedef enum Transport
{
	TRANSPORT_AUTO,
	TRANSPORT_NATIVE,
	TRANSPORT_BINARY,
	TRANSPORT_TEXT,
	TRANSPORT_FDW
} Transport;

typedef enum Split
{
	SPLIT_AUTO,
	SPLIT_PAGES,
	SPLIT_KEY,
	SPLIT_PARTITIONS,
	SPLIT_SUBPARTITIONS,
	SPLIT_NONE
} Split;

extern const char *const transport_names[];
extern const char *const split_names[];

typedef struct JobTable
{
	int64 job_id;
	int number;
	Oid source;
	char *source_name;
	Oid server;
	char *remote_name;
	Oid target;
	char *target_schema;
	char *target_name;
	bool creates_target;
	Jsonb *options;
	char *filter;
	Step step;
	Jsonb *error;

	/* the plan */
	bool direct;
	Transport transport;
	Split split;
	char *reason;
	int64 bytes;
	Jsonb *source_columns;
	char *source_scope;
	char *local_filter;
	char *source_print;
	char *target_print;
	char *index_print;
	char *file_print;
	char *mapping_print;
	bool provable;
	bool lockable;
	Jsonb *followed;	/* see plan/follow.c */
	int64 baseline_job; /* 0 for none */

	/* learned on the way */
	Jsonb *source_sequences;
	Jsonb *sequences;
	Jsonb *foreign_keys;
	bool key_is_unique;
	bool indivisible;
	int apply_group;
	char *note;
} JobTable;

extern bool table_insert(const JobTable *table);
extern void table_save(const JobTable *table);
extern void table_raise_max_errors(int64 job_id, int64 max_errors);
extern void table_renumber_servers(int64 job_id);
extern JobTable *table_get(int64 job_id, int number);
extern JobTable *table_lock(int64 job_id, int number);
extern List *table_list(int64 job_id);
extern char *table_target_name(const JobTable *table);

extern int64 table_holder(const JobTable *table);
extern JobTable *table_last_complete(const Job *job, const JobTable *table);
extern JobTable *table_sibling(const JobTable *table, const char *remote_name);
extern List *table_list_dropped(void);
extern Step table_earliest_step(int64 job_id);
extern List *table_list_failed(int64 job_id);

extern void table_forget_plan(const JobTable *table);
extern void table_delete_all(int64 job_id);

#endif
