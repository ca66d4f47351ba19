/*
 * control.h
 *		Changes of a job's state that both users and our own processes make.
 */
#ifndef BULKLOAD_CONTROL_H
#define BULKLOAD_CONTROL_H

#include "catalog/work.h"

/* The caller holds the job's row lock. */
extern void control_fail(Job *job, const ErrorData *error);
extern void control_resume(Job *job, const char *why);
extern void control_complete(Job *job);
extern void control_begin_following(Job *job);
extern void control_cancel(Job *job);

extern void control_give_up_table(JobTable *table, Step step, const ErrorData *error);
extern void control_remove_table(Job *job, JobTable *table, Step step,
								 const ErrorData *error);
extern void control_drop_work(const Work *work);
extern bool control_drop_next(Oid *last);
extern void control_drop_abandoned(void);
extern long control_purge_interval_ms(void);
extern char *control_describe_error(const ErrorData *error);
extern bool control_has_room_again(const Job *job);

#endif
