/*
 * process.h
 *		What leaders, workers and the clerk have in common.
 */
#ifndef BULKLOAD_PROCESS_H
#define BULKLOAD_PROCESS_H

#include "catalog/job.h"
#include "compat.h"
#include "source/connection.h"
#include "worker/shared.h"

/* This process's slot, and its job's entry unless it is the clerk. */
extern Process *me;
#define my_job_id() (me->entry->job_id)

extern void process_begin(void);
extern void process_adopt_settings(const Job *job);
pg_noreturn extern void process_exit(bool ended_well);
extern void process_reset_memory(void);
extern ErrorData *process_catch(void);

extern void transaction_begin(void);
extern void transaction_commit(void);
extern void transaction_abort(void);
extern void transaction_next(void);
extern bool transaction_lock_key(int64 key, bool wait);

extern Source *process_connect(Oid server);
extern Source *process_connect_aside(Oid server, bool replication);
extern List *process_sources(void);
extern void process_disconnect(void);

#endif
