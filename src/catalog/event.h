/*
 * event.h
 *		What a job has to tell: its events and its rejected rows.
 */
#ifndef BULKLOAD_EVENT_H
#define BULKLOAD_EVENT_H

#include "catalog/table.h"

typedef struct Event
{
	int64 id;
	char *kind;
	char *message;
	char *detail;
} Event;

extern void event_insert(int64 job_id, const char *kind, const char *message,
						 const char *detail);
extern List *event_list(int64 job_id, int64 after);
extern bool event_is_latest(int64 job_id, const char *kind);

extern void reject_insert(const JobTable *table, int64 task_id, const ErrorData *error,
						  Jsonb *row);
extern int64 reject_count(const JobTable *table);
extern bool reject_exists_after_reading(const JobTable *table);

#endif
