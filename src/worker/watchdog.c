/*
 * watchdog.c
 *		The supervisor's ending of processes: hung ones, and those of a stopped job.
 *
 * They get SIGTERM, whatever they do.  After a SIGKILL the postmaster would restart the
 * whole server.
 */
#include "postgres.h"

#include <signal.h>

#include "storage/proc.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "settings.h"
#include "worker/supervisor.h"

#define LOOK_EVERY_MS 250
#define LEAST_GRACE_MS 2000
#define MOST_GRACE_MS 60000
#define YIELD_AFTER_MS 2000

static void
raise_alert(const Process *process, const char *kind, const char *message,
			const char *detail)
{
	ereport(LOG, errmsg("bulkload: %s", message), errdetail_internal("%s", detail));
	if (process->entry != NULL)
		shared_post_notice(process->database, process->entry->job_id, kind, message,
						   detail, true);
}

static void
end_process(Process *process, TimestampTz now)
{
	kill(process->pid, SIGTERM);
	process->signalled_at = now;
}

static void
check_heartbeat(Process *process, TimestampTz now)
{
	uint32 beats = pg_atomic_read_u32(&process->progress.beats);
	int64 timeout_ms = (int64) settings.heartbeat_timeout << process->extra_patience;

	if (beats != process->seen_beats)
	{
		process->seen_beats = beats;
		process->heartbeat_at = now;
	}
	if (timeout_ms == 0 ||
		now < TimestampTzPlusMilliseconds(process->heartbeat_at, timeout_ms))
		return;

	raise_alert(
		process, "worker_hung",
		psprintf("%s %d made no progress for %.1f s while %.*s",
				 role_names[process->role], process->pid,
				 (double) (now - process->heartbeat_at) / USECS_PER_SEC, ACTIVITY_LENGTH,
				 process->progress.activity),
		"It is being terminated.  Its work is queued again, and a new process takes over.");
	end_process(process, now);
}

static void
check_death(Process *process, TimestampTz now)
{
	int grace =
		settings.heartbeat_timeout > 0 ? settings.heartbeat_timeout : MOST_GRACE_MS;

	if (process->is_stuck ||
		!TimestampDifferenceExceeds(process->signalled_at, now,
									Max(Min(grace, MOST_GRACE_MS), LEAST_GRACE_MS)))
		return;

	process->is_stuck = true;
	raise_alert(
		process, "intervention_needed",
		psprintf("%s %d does not react to SIGTERM", role_names[process->role],
				 process->pid),
		"The job goes on as far as that process's locks allow.  Find what it is waiting "
		"for, and end that.  Do not use kill -9, which restarts the server.");
	if (process->entry == NULL)
		return;
	process->entry->left_sessions = true;
	process->entry->needs_leader |= process->role == ROLE_LEADER;
	shared_wake_processes(process->entry, ROLE_LEADER);
}

/* Workers go when their leader does; idle ones, of their own accord. */
static bool
is_unwanted(Process *process)
{
	if (process->entry == NULL)
		return false;
	return process->entry->holds > 0 ||
		   (process->role == ROLE_WORKER &&
			pg_atomic_read_u64(&process->progress.task_id) != 0 &&
			shared_count_processes(process->entry, ROLE_LEADER) == 0);
}

/* Read without a lock, so only a hint. */
static bool
has_long_awaited_exclusive_lock(PGPROC *proc, TimestampTz now)
{
	TimestampTz since = (TimestampTz) pg_atomic_read_u64(&proc->waitStart);

	return proc->pid != 0 && proc->waitLock != NULL &&
		   proc->waitLockMode == AccessExclusiveLock && since != 0 &&
		   TimestampDifferenceExceeds(since, now, YIELD_AFTER_MS);
}

/*
 * A throttled batch, or one whose source is slow, would keep DDL on its target
 * waiting, and everybody behind that.  Cancel it; it begins again after the DDL.
 */
static void
make_way_for(int pid)
{
	ArrayType *blockers =
		DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(pid)));
	int count = ArrayGetNItems(ARR_NDIM(blockers), ARR_DIMS(blockers));

	foreach_process (process)
		for (int i = 0; i < count; i++)
			if (process->role == ROLE_WORKER && process->can_yield &&
				!process->must_yield &&
				process->pid == ((int32 *) ARR_DATA_PTR(blockers))[i])
			{
				process->must_yield = true;
				kill(process->pid, SIGINT);
			}
}

static void
check_lock_waiters(TimestampTz now)
{
	bool any_can_yield = false;

	foreach_process (process)
		any_can_yield |= process->role == ROLE_WORKER && process->can_yield;
	for (uint32 i = 0; any_can_yield && i < ProcGlobal->allProcCount; i++)
		if (has_long_awaited_exclusive_lock(&ProcGlobal->allProcs[i], now))
			make_way_for(ProcGlobal->allProcs[i].pid);
}

void
watchdog_check(TimestampTz now, TimestampTz *wake_at)
{
	foreach_process (process)
	{
		if (process->role == ROLE_NONE)
			continue;
		wake_by(wake_at, TimestampTzPlusMilliseconds(now, LOOK_EVERY_MS));
		if (process->pid == 0)
			continue;

		if (process->signalled_at != 0)
			check_death(process, now);
		else if (is_unwanted(process))
			end_process(process, now);
		else
			check_heartbeat(process, now);
	}
	check_lock_waiters(now);
}
