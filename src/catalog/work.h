/*
 * work.h
 *		The record of work tables, and of the pages that batches own in them.
 */
#ifndef BULKLOAD_WORK_H
#define BULKLOAD_WORK_H

#include "catalog/task.h"
#include "target/extent.h"

typedef struct Work
{
	Oid relid;
	int table_no;
	Oid leaf; /* invalid if relid is the schema of a draft target */
	Oid filenode;
	char *draft_name;
	char *seal;
} Work;

extern void work_insert(const JobTable *table, Oid relid, Oid leaf, Oid filenode);
extern Work *work_get(Oid relid);
extern Work *work_for_leaf(int64 job_id, Oid leaf);
extern List *work_list(const JobTable *table);
extern void work_set_seal(Oid relid, const char *seal);
extern void work_abandon(int64 job_id, int table_no);
extern Work *work_take(const JobTable *table);
extern Work *work_take_abandoned(Oid after);
extern List *work_list_other_tables(void);
extern bool work_forget_draft(const JobTable *table);

extern void extent_save(const Task *task, const Extent *extent);
extern List *extent_list_of_task(const Task *task);
extern List *extent_list_of_work(Oid relid);
extern char *extent_print(Oid relid);
extern void extent_delete_spare(const Task *task);

#endif
