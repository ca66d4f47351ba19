/*
 * registry.h
 *		How any backend tells the supervisor about jobs.
 */
#ifndef BULKLOAD_REGISTRY_H
#define BULKLOAD_REGISTRY_H

#include "catalog/job.h"

extern void registry_install(void);
extern bool registry_is_available(void);
extern int registry_free_workers(void);

extern bool registry_add_job(const Job *job);
extern void registry_note_slot(const Job *job, Oid server);
extern void registry_start_at_commit(const Job *job);
extern void registry_hold_job(const Job *job);
extern void registry_request_visit(long delay_ms);
extern void registry_visit_at_commit(void);
extern void registry_await_change(long timeout_ms);

#endif
