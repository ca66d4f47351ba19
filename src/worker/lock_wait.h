/*
 * lock_wait.h
 *		Locking users' tables without making their sessions queue for long.
 */
#ifndef BULKLOAD_LOCK_WAIT_H
#define BULKLOAD_LOCK_WAIT_H

#include "nodes/pg_list.h"
#include "storage/lock.h"

#include "util/progress.h"

/* What one try has taught the next. */
typedef struct LockWait
{
	int failures;
	Oid relid; /* that was last waited for */
	int blocker_count;
	VirtualTransactionId *blockers;
	char description[ACTIVITY_LENGTH];
	TimestampTz next_try;
} LockWait;

extern void lock_wait_take(LockWait *wait, const List *relids, LOCKMODE mode);
extern bool lock_wait_gave_up(LockWait *wait, const ErrorData *error);
extern bool lock_wait_pause(LockWait *wait);

#endif
