/*
 * lock_wait.c
 *		Locking users' tables without making their sessions queue for long.
 *
 * Everybody who wants a table queues behind a waiting exclusive lock.  So a try
 * waits briefly, for all its locks together, and then lets go.  The next does not
 * begin until the transactions that were in the way have ended.  No try lasts a
 * second, the usual deadlock_timeout, so no user's session is the one to be aborted.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "util/names.h"
#include "util/progress.h"
#include "util/sql.h"
#include "worker/lock_wait.h"

#define FIRST_WAIT_MS 50
#define MOST_DOUBLINGS 4

static int
patience_ms(const LockWait *wait)
{
	return FIRST_WAIT_MS << Min(wait->failures, MOST_DOUBLINGS);
}

static void
note_blockers(LockWait *wait, Oid relid, LOCKMODE mode)
{
	MemoryContext old = MemoryContextSwitchTo(GetMemoryChunkContext(wait));
	List *pids = NIL;
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	if (wait->blockers != NULL)
		pfree(wait->blockers);
	wait->relid = relid;
	wait->blockers = GetLockConflicts(&tag, mode, &wait->blocker_count);
	MemoryContextSwitchTo(old);

	for (int i = 0; i < wait->blocker_count; i++)
		pids = lappend(pids, psprintf("%d", vxid_proc_pid(wait->blockers[i])));
	snprintf(wait->description, sizeof(wait->description),
			 "waiting to lock %s, held by process %s", relation_label(relid),
			 names_sample(pids));
	progress_activity("%s", wait->description);
}

/* Raises an error that lock_wait_gave_up() knows when the time is up. */
void
lock_wait_take(LockWait *wait, const List *relids, LOCKMODE mode)
{
	TimestampTz deadline =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), patience_ms(wait));

	/*
	 * What was busy last time comes first, so that we hold nothing while waiting
	 * for it.
	 */
	if (list_member_oid(relids, wait->relid))
		relids = lcons_oid(wait->relid, list_copy(relids));

	foreach_oid (relid, relids)
		if (!ConditionalLockRelationOid(relid, mode))
		{
			long left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline);
			int level = NewGUCNestLevel();

			note_blockers(wait, relid, mode);
			scope_set("lock_timeout", psprintf("%ld", Max(left, 1)));

			/* It is the deadlock check that makes autovacuum yield. */
			scope_set("deadlock_timeout", "20ms");
			LockRelationOid(relid, mode);
			AtEOXact_GUC(false, level);
		}
}

bool
lock_wait_gave_up(LockWait *wait, const ErrorData *error)
{
	if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
		error->sqlerrcode != ERRCODE_T_R_DEADLOCK_DETECTED)
		return false;
	wait->next_try =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), patience_ms(wait));
	wait->failures++;
	return true;
}

/* Sleep a little if it is too early to try again, and return whether it was. */
bool
lock_wait_pause(LockWait *wait)
{
	bool too_early = GetCurrentTimestamp() < wait->next_try;

	for (int i = 0; i < wait->blocker_count && !too_early; i++)
		too_early = !VirtualXactLock(wait->blockers[i], false);
	if (too_early)
		progress_sleep(FIRST_WAIT_MS);
	return too_early;
}
