/*
 * following.h
 *		What leader and workers do once a job follows its source.
 */
#ifndef BULKLOAD_FOLLOWING_H
#define BULKLOAD_FOLLOWING_H

#include "catalog/stream.h"
#include "worker/shared.h"

/* dispatcher.c */
extern void follow_open_slot(const Job *job, Stream *stream, int lock_timeout_ms);
extern void follow_dispatch(void);
extern BatchQueue *follow_lock_queue(int dispatcher_pid, LWLockMode mode);

/* applier.c */
extern bool follow_apply_next(void);

/* leader.c */
extern Job *leader_check_in(void);

#endif
