/*
 * errands.h
 *		What is done on a job's sources while it has no leader.
 */
#ifndef BULKLOAD_ERRANDS_H
#define BULKLOAD_ERRANDS_H

#include "catalog/job.h"

extern void errand_remove_slot(const Job *job);
extern void errand_remove_slot_at_commit(const Job *job);

/* for the clerk */
extern int64 errand_measure_retained_wal(const Job *job, Oid server);
extern void errand_end_sessions(const Job *job);

#endif
