/*
 * dispatcher.c
 *		The leader of a following job: reads the stream, and hands it out in batches.
 *
 * A batch is closed at once while the appliers are idle, and grows while they are
 * busy.  If an applier is lost, the leader starts over from the stored position.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "catalog/event.h"
#include "follow/origin.h"
#include "follow/slot.h"
#include "follow/sorter.h"
#include "settings.h"
#include "source/foreign.h"
#include "source/sessions.h"
#include "util/fault.h"
#include "util/json.h"
#include "worker/following.h"
#include "worker/process.h"

#define BATCH_BYTES (1024 * 1024)
#define GATHER_MS 10 /* even for an idle applier, as each batch costs a flush */
#define LONGEST_GATHER_MS 100
#define TICK_MS 200
#define RECEIVE_AT_ONCE 4096

/* See nap(). */
#define SHORTEST_NAP_MS 2
#define LONGEST_NAP_MS 40
#define MESSAGES_PER_NAP_MS 128

typedef struct Dispatcher
{
	Source *source;
	Source *sender;
	Sorter *sorter;
	int workers;
	int64 since_nap;	   /* messages received */
	uint64 committed;	   /* as last seen */
	TimestampTz closed_at; /* of the last batch */
	TimestampTz heard_at;
	TimestampTz next_tick;
} Dispatcher;

/*
 * Make the slot for a new epoch, and begin the reading session under its snapshot.
 * The transaction must have no XID: the source may be this very server, and wait for it.
 */
void
follow_open_slot(const Job *job, Stream *stream, int lock_timeout_ms)
{
	Source *source = process_connect(stream->server);
	Source *sender;

	foreign_check_server_usage(stream->server, "follow");
	sessions_terminate(source, job->id, 0);
	follow_check_distinct(table_list(job->id));
	slot_publish(source, stream, table_list(job->id));
	sender = process_connect_aside(stream->server, true);
	source_begin(source, slot_create(source, sender, stream), lock_timeout_ms);
	source_close(sender);
	stream_restart(stream);
}

/* Take the shared lock.  Batch numbers mean nothing once their dispatcher is replaced. */
BatchQueue *
follow_lock_queue(int dispatcher_pid, LWLockMode mode)
{
	LWLockAcquire(shared->lock, mode);
	if (me->entry->queue.dispatcher_pid != dispatcher_pid)
	{
		LWLockRelease(shared->lock);
		ereport(ERROR, errcode(ERRCODE_CLAIM_LOST),
				errmsg("process %d no longer leads the job", dispatcher_pid));
	}
	return &me->entry->queue;
}

static uint64
batches_in_flight(const Dispatcher *dispatcher)
{
	return spool_number(dispatcher->sorter->spool) - 1 - dispatcher->committed;
}

/* Call with the lock held. */
static void
ask_for_appliers(const Dispatcher *dispatcher)
{
	JobEntry *entry = me->entry;
	int wanted = (int) Min(batches_in_flight(dispatcher), (uint64) dispatcher->workers);

	if (wanted > shared_count_processes(entry, ROLE_WORKER))
		shared_wake_supervisor();
	entry->wanted = wanted;
	entry->most_workers = dispatcher->workers;
}

static void
hand_out_batch(Dispatcher *dispatcher)
{
	Sorter *sorter = dispatcher->sorter;
	BatchQueue *queue;
	uint64 number = spool_number(sorter->spool);
	QueuedBatch batch = {.needs_care = sorter->needs_care,
						 .first_commit_at = sorter->first_commit_at};

	sorter_close_batch(sorter);
	queue = follow_lock_queue(MyProcPid, LW_EXCLUSIVE);
	if (batch.needs_care)
		queue->last_careful = number;
	batch.must_follow = batch.needs_care ? number - 1 : queue->last_careful;
	*queued_batch(queue, number) = batch;
	queue->published = number;
	ask_for_appliers(dispatcher);
	shared_wake_processes(me->entry, ROLE_WORKER);
	LWLockRelease(shared->lock);
	dispatcher->closed_at = GetCurrentTimestamp();
}

/* Returns the commit time of the oldest transaction that is not applied, or 0. */
static TimestampTz
check_appliers(Dispatcher *dispatcher)
{
	BatchQueue *queue = follow_lock_queue(MyProcPid, LW_EXCLUSIVE);
	TimestampTz oldest = dispatcher->sorter->first_commit_at;
	int lost = 0;

	dispatcher->committed = queue->committed;
	if (queue->committed < queue->published)
		oldest = queued_batch(queue, queue->committed + 1)->first_commit_at;
	for (uint64 number = queue->committed + 1; number <= queue->claimed; number++)
		if (!shared_has_worker(queued_batch(queue, number)->pid))
			lost = queued_batch(queue, number)->pid;
	ask_for_appliers(dispatcher);
	LWLockRelease(shared->lock);

	if (lost != 0)
		ereport(ERROR, errcode(ERRCODE_CLAIM_LOST),
				errmsg("applier %d ended before it had applied its changes", lost));
	return oldest;
}

/* Each tick asks for an answer.  A sender that is busy decoding gives none. */
static void
check_sender(Dispatcher *dispatcher, TimestampTz now)
{
	if (settings.heartbeat_timeout == 0 ||
		!TimestampDifferenceExceeds(dispatcher->heard_at, now,
									settings.heartbeat_timeout / 2))
		return;
	if (list_member_int(sessions_computing(dispatcher->source, my_job_id()),
						dispatcher->sender->backend_pid))
		dispatcher->heard_at = now;
	else if (TimestampDifferenceExceeds(dispatcher->heard_at, now,
										settings.heartbeat_timeout))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the source's stream has fallen silent"));
}

/* The slot is told only of a position that has committed here. */
static void
tick(Dispatcher *dispatcher)
{
	const Sorter *sorter = dispatcher->sorter;
	XLogRecPtr source_lsn = slot_source_position(dispatcher->source);
	TimestampTz behind_since;
	XLogRecPtr applied;
	bool is_idle;
	Job *job;

	transaction_begin();
	job = leader_check_in();
	dispatcher->workers = Min(job->workers, MAX_QUEUED_BATCHES - 1);
	behind_since = check_appliers(dispatcher);
	is_idle = batches_in_flight(dispatcher) == 0 && spool_size(sorter->spool) == 0;
	stream_note_status(job->id, is_idle ? sorter->position : InvalidXLogRecPtr,
					   source_lsn, behind_since);
	applied = stream_get(job->id)->applied_lsn;
	ForceSyncCommit();
	transaction_commit();

	if (is_idle && sorter->position >= source_lsn)
	{
		LWLockAcquire(shared->lock, LW_EXCLUSIVE);
		shared_note_progress(me->entry);
		LWLockRelease(shared->lock);
	}
	slot_confirm(dispatcher->sender, applied);
	check_sender(dispatcher, GetCurrentTimestamp());
	dispatcher->next_tick = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), TICK_MS);
}

static bool
has_room(const Dispatcher *dispatcher)
{
	return batches_in_flight(dispatcher) <= (uint64) dispatcher->workers;
}

static bool
is_full(const Dispatcher *dispatcher)
{
	return !dispatcher->sorter->in_transaction &&
		   spool_size(dispatcher->sorter->spool) >= BATCH_BYTES;
}

static bool
should_hand_out(const Dispatcher *dispatcher, TimestampTz now)
{
	if (dispatcher->sorter->in_transaction ||
		spool_size(dispatcher->sorter->spool) == 0 || !has_room(dispatcher))
		return false;
	return is_full(dispatcher) ||
		   TimestampDifferenceExceeds(
			   dispatcher->closed_at, now,
			   batches_in_flight(dispatcher) == 0 ? GATHER_MS : LONGEST_GATHER_MS);
}

/* Take what has arrived, up to a point.  Returns how many messages that were. */
static int
receive(Dispatcher *dispatcher)
{
	int count = 0;
	int length;

	while (count < RECEIVE_AT_ONCE && !is_full(dispatcher) &&
		   (length = source_copy_poll(dispatcher->sender)) != 0)
	{
		if (length < 0)
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("the source ended the stream"));
		sorter_take(dispatcher->sorter, dispatcher->sender->message, length,
					dispatcher->committed);
		count++;
	}
	dispatcher->since_nap += count;
	return count;
}

/*
 * The source sends each message on its own, and a packet and a wake-up for each cost it
 * more than decoding does.  So while messages flow, we nap rather than wait on the
 * socket. If we stay away for long enough, TCP holds them back and joins them into large
 * packets, which halves the source's work on a backlog of small rows.
 *
 * Each nap is in proportion to what the last one brought.  That keeps it short where the
 * stream is slow, and lag would show, and where the link has no room for more.
 */
static void
nap(Dispatcher *dispatcher)
{
	long left = (long) Min(dispatcher->since_nap / MESSAGES_PER_NAP_MS, LONGEST_NAP_MS);
	TimestampTz end = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), left);

	/* An applier that commits sets the latch, which ends only the shortest of naps. */
	do
		progress_sleep(Max(left, SHORTEST_NAP_MS));
	while ((left = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), end)) > 0);
	dispatcher->since_nap = 0;
}

static void
rest(Dispatcher *dispatcher, int received)
{
	if (received == RECEIVE_AT_ONCE)
		return;
	if (is_full(dispatcher))
		progress_sleep(GATHER_MS);
	else if (received == 0 && spool_size(dispatcher->sorter->spool) == 0)
		(void) source_wait(dispatcher->sender, WL_SOCKET_READABLE, TICK_MS);
	else
		nap(dispatcher);
}

static Dispatcher
start_stream(void)
{
	Dispatcher dispatcher = {0};
	Stream *stream;
	Job *job;

	/* An earlier leader's appliers commit before we read the position, or never. */
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	me->entry->queue = (BatchQueue){.dispatcher_pid = MyProcPid};
	LWLockRelease(shared->lock);
	transaction_begin();
	job = leader_check_in();
	stream_await_writers(job->id);
	transaction_next();

	stream = stream_get(job->id);
	foreign_check_server_usage(stream->server, "follow");
	dispatcher.source = process_connect_aside(stream->server, false);
	dispatcher.sender = process_connect_aside(stream->server, true);
	slot_start_streaming(dispatcher.source, dispatcher.sender, stream);
	dispatcher.sorter =
		sorter_create(table_list(job->id), dispatcher.source, stream->applied_lsn);

	job_source_is_back(job->id);
	if (job_is_runnable(job = job_lock(job->id)))
		job_set_state(job, JOB_FOLLOWING, NULL);
	transaction_commit();
	ConditionVariableBroadcast(&shared->job_changed);

	progress_activity("following");
	dispatcher.heard_at = GetCurrentTimestamp();
	return dispatcher;
}

/* Outside any transaction; does not return. */
void
follow_dispatch(void)
{
	Dispatcher dispatcher = start_stream();

	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		int received;

		process_reset_memory();
		if (now >= dispatcher.next_tick)
			tick(&dispatcher);
		received = receive(&dispatcher);
		if (received > 0 || is_full(&dispatcher))
			dispatcher.heard_at = now;

		dispatcher.committed = follow_lock_queue(MyProcPid, LW_SHARED)->committed;
		LWLockRelease(shared->lock);
		if (should_hand_out(&dispatcher, now))
			hand_out_batch(&dispatcher);
		else
			rest(&dispatcher, received);
	}
}
