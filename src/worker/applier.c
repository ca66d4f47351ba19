/*
 * applier.c
 *		A worker of a following job: applies batches of source transactions.
 *
 * Each batch is one transaction here, which also stores the position, and batches
 * commit in order.  An applier first does what no earlier batch bears on, then waits
 * for its turn, and does the rest.  That order is a guess as far as unique values go,
 * since the stream does not tell the ones that a row gives up.  So after any error the
 * batch is rolled back and, in its turn, replayed just as the source did it.  Only an
 * error that comes again then is real.
 *
 * A wrong guess may also leave the batch whose turn it is waiting for a later one's
 * lock.  The later ones watch for that, and give way.  They wait for no lock for long
 * themselves, so that a deadlock never costs the earliest its work.
 *
 * An applier may outlive its dispatcher.  It looks for that while it has the stream's
 * row locked, and the next dispatcher locks that row before it reads the position.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "catalog/stream.h"
#include "follow/replay.h"
#include "shard/shard.h"
#include "util/fault.h"
#include "util/sql.h"
#include "worker/control.h"
#include "worker/following.h"
#include "worker/process.h"
#include "worker/tasks.h"

#define TURN_POLL_MS 10
#define GIVE_WAY_AFTER_MS 20
#define EARLY_LOCK_TIMEOUT "100ms"

typedef struct Claim
{
	int dispatcher_pid;
	uint64 number;
	QueuedBatch queued;
	SpooledBatch records;
	const Job *job;
	Replay *replay; /* of the latest try */
} Claim;

/* Read without a lock, so only a hint. */
static bool
waits_for_lock(int pid)
{
	PGPROC *proc = BackendPidGetProc(pid);
	TimestampTz since =
		proc && proc->waitLock ? (TimestampTz) pg_atomic_read_u64(&proc->waitStart) : 0;

	return since != 0 &&
		   TimestampDifferenceExceeds(since, GetCurrentTimestamp(), GIVE_WAY_AFTER_MS);
}

/* Wait until that batch has committed.  Holding changes, raise an error to give way. */
static void
await_commit_of(const Claim *claim, uint64 number, bool holds_changes)
{
	for (;;)
	{
		BatchQueue *queue = follow_lock_queue(claim->dispatcher_pid, LW_SHARED);
		uint64 committed = queue->committed;
		int next_pid = queued_batch(queue, committed + 1)->pid;

		LWLockRelease(shared->lock);
		if (committed >= number)
			return;
		if (holds_changes && waits_for_lock(next_pid))
			ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("an earlier batch may be waiting for this one"));
		progress_sleep(TURN_POLL_MS);
	}
}

static void
check_dispatcher(const Claim *claim)
{
	(void) follow_lock_queue(claim->dispatcher_pid, LW_SHARED);
	LWLockRelease(shared->lock);
}

static void
store_position(const Claim *claim)
{
	const Replay *replay = claim->replay;

	replay_end(claim->replay);
	stream_note_applied(claim->job->id, replay->first_lsn, replay->commit.end_lsn,
						replay->commit.at, replay_operation(replay));
	check_dispatcher(claim);

	/* The slot will be told of this commit, whatever synchronous_commit says. */
	ForceSyncCommit();
}

static void
apply_eagerly(void *argument)
{
	Claim *claim = argument;
	int level = NewGUCNestLevel();

	scope_set("lock_timeout", EARLY_LOCK_TIMEOUT);
	claim->replay = replay_begin(claim->job);
	replay_records(claim->replay, claim->records.first, claim->records.end,
				   PASS_INDEPENDENT);
	AtEOXact_GUC(false, level);
	await_commit_of(claim, claim->number - 1, true);
	replay_records(claim->replay, claim->records.first, claim->records.end, PASS_WAITING);
	store_position(claim);
}

static void
apply_carefully(void *argument)
{
	Claim *claim = argument;

	claim->replay = replay_begin(claim->job);
	replay_records(claim->replay, claim->records.first, claim->records.end, PASS_CAREFUL);
	store_position(claim);
}

/* Apply the transactions before the one that cannot be, and stop the job there. */
static void
stop_before(Claim *claim, ErrorData *error)
{
	Job *job;

	if (fault_kind(error) == FAULT_PASSING || fault_kind(error) == FAULT_SOURCE_AWAY)
		ReThrowError(error);
	check_dispatcher(claim);
	if (claim->replay->table != NULL)
		error->message = psprintf("could not apply %s: %s",
								  replay_operation(claim->replay), error->message);
	if (error->hint == NULL)
		error->hint = "No change was skipped.  Mend the target, then resume the job.";

	if (claim->replay->end_of_whole != NULL &&
		claim->replay->end_of_whole != claim->records.end)
	{
		claim->records.end = claim->replay->end_of_whole;
		apply_carefully(claim);
	}
	transaction_next();
	if ((job = job_lock(my_job_id())) != NULL && job_is_runnable(job))
		control_fail(job, error);
	transaction_commit();
	process_exit(true);
}

static void
apply_claim(Claim *claim)
{
	ErrorData *error;
	int level;

	await_commit_of(claim, claim->queued.must_follow, false);
	progress_activity("applying changes");
	transaction_begin();
	claim->job = job_get(my_job_id());

	/* The source writes money under the same setting. */
	level = NewGUCNestLevel();
	scope_set("lc_monetary", "C");

	/* A wait for a lock on a node of Citus cannot be seen, so nobody would give way. */
	if (citus_serves_job(claim->job->id))
		await_commit_of(claim, claim->number - 1, false);
	if (claim->queued.needs_care || attempt_call(apply_eagerly, claim) != NULL)
	{
		await_commit_of(claim, claim->number - 1, false);
		if ((error = attempt_call(apply_carefully, claim)) != NULL)
			stop_before(claim, error);
	}
	AtEOXact_GUC(false, level);
	transaction_commit();
	progress_add(claim->replay->changes, 0);
}

/* Apply the next batch; false if there is none. */
bool
follow_apply_next(void)
{
	JobEntry *entry = me->entry;
	BatchQueue *queue = &entry->queue;
	Claim claim = {0};

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	claim.dispatcher_pid = queue->dispatcher_pid;
	if (claim.dispatcher_pid != 0 && queue->claimed < queue->published)
	{
		claim.number = ++queue->claimed;
		queued_batch(queue, claim.number)->pid = MyProcPid;
		claim.queued = *queued_batch(queue, claim.number);
	}
	LWLockRelease(shared->lock);
	if (claim.number == 0)
		return false;

	progress_task(-1);
	claim.records = spool_take_batch(claim.dispatcher_pid, claim.number);
	apply_claim(&claim);
	spool_release_batch(claim.records);
	progress_task(0);

	follow_lock_queue(claim.dispatcher_pid, LW_EXCLUSIVE)->committed = claim.number;
	shared_note_progress(entry);
	shared_wake_processes(entry, ROLE_WORKER);
	shared_wake_processes(entry, ROLE_LEADER);
	LWLockRelease(shared->lock);
	return true;
}
