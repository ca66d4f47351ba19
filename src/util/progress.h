/*
 * progress.h
 *		How a process shows that it is getting somewhere.
 */
#ifndef BULKLOAD_PROGRESS_H
#define BULKLOAD_PROGRESS_H

#include "port/atomics.h"

#define ACTIVITY_LENGTH 200

/* Written by its own process alone; others may read a torn activity. */
typedef struct Progress
{
	pg_atomic_uint32 beats;
	pg_atomic_uint32 source_pid; /* the source's backend that we are waiting for */
	pg_atomic_uint64 task_id;
	pg_atomic_uint64 task_rows;
	pg_atomic_uint64 task_bytes;
	pg_atomic_uint64 total_rows;
	char activity[ACTIVITY_LENGTH];
} Progress;

extern void progress_init(Progress *progress);
extern void progress_attach(Progress *progress);

extern void progress_beat(void);
extern void progress_delegate(bool delegated);
extern void progress_task(int64 task_id);
extern void progress_add(int64 rows, int64 bytes);
extern void progress_activity(const char *format, ...) pg_attribute_printf(1, 2);
extern void progress_awaiting_source(int pid);
extern void progress_statement(const char *sql);
extern void progress_sleep(long milliseconds);

#endif
