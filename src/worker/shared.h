/*
 * shared.h
 *		The layout of our shared memory, for the files that manage it.
 *
 * Nothing here is the truth about a job; the tables are.  After a restart it is
 * empty, and the clerk fills it again.  One lock covers all but Progress.
 */
#ifndef BULKLOAD_SHARED_H
#define BULKLOAD_SHARED_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"
#include "storage/lwlock.h"

#include "util/progress.h"

/* Past these, jobs and databases wait their turn in the tables. */
#define MAX_ENTRIES 1024
#define MAX_VISITS 1024
#define MAX_NOTICES 64

typedef enum Role
{
	ROLE_NONE,
	ROLE_CLERK,
	ROLE_LEADER,
	ROLE_WORKER
} Role;

#define MAX_QUEUED_BATCHES 32

typedef struct QueuedBatch
{
	int pid;
	bool needs_care;	/* see follow/sorter.h */
	uint64 must_follow; /* the batch that has to commit before any of this is applied */
	TimestampTz first_commit_at;
} QueuedBatch;

/* Between a following job's leader and its appliers.  Batches count from 1. */
typedef struct BatchQueue
{
	int dispatcher_pid; /* 0 while there is none */
	uint64 published;
	uint64 claimed;
	uint64 committed;
	uint64 last_careful;
	QueuedBatch ring[MAX_QUEUED_BATCHES];
} BatchQueue;

#define queued_batch(queue, number) (&(queue)->ring[(number) % MAX_QUEUED_BATCHES])

/* A job that may have work to do, or something on its sources. */
typedef struct JobEntry
{
	Oid database; /* invalid if the entry is free */
	int64 job_id;
	Oid owner;
	uint64 arrival;
	bool needs_leader;
	int holds;			/* transactions that keep its processes stopped */
	Oid slot_server;	/* where it follows from, if it does; see drop_guard.c */
	bool left_sessions; /* a process has ended badly, perhaps behind a silent link */

	/* back-off after a process has ended badly */
	int leader_failures;
	int worker_failures;
	TimestampTz next_leader_at;
	TimestampTz next_worker_at;

	int share; /* the most workers that the supervisor leaves it */

	/* set by the leader */
	int wanted;
	int most_workers;
	bool is_reading;
	int64 max_rate;

	/* set by workers */
	uint64 completed_tasks;
	int snapshot_fault;		/* an SQLSTATE that calls for a new snapshot, or 0 */
	TimestampTz paid_until; /* for max_rate */

	BatchQueue queue;
} JobEntry;

typedef struct Process
{
	Role role;
	uint64 ticket; /* tells this use of the slot from the last */
	Oid database;
	JobEntry *entry;
	int pid; /* 0 until it has started */
	Latch *latch;
	bool is_leaving;
	bool is_applier;
	bool can_yield;		/* it is reading a batch, which it can begin again */
	int extra_patience; /* how often heartbeat_timeout is doubled for it */
	Progress progress;

	/* kept by the supervisor */
	uint32 seen_beats;
	TimestampTz heartbeat_at;
	TimestampTz signalled_at;
	bool must_yield;
	bool is_stuck; /* it did not die, and the job goes on without it */
} Process;

/* When the clerk should next see to a database. */
typedef struct Visit
{
	Oid database;
	TimestampTz due;
} Visit;

/* An alert, on its way to the mail and perhaps to bulkload.events. */
typedef struct Notice
{
	bool to_mail;
	bool to_record;
	Oid database;
	int64 job_id;
	char kind[32];
	char message[1024];
	char detail[1024];
} Notice;

typedef struct Shared
{
	LWLock *lock;
	Latch *supervisor;
	ConditionVariable job_changed;
	uint64 counter;
	bool visit_all;
	bool is_surveyed; /* the clerk has been to every database */
	JobEntry entries[MAX_ENTRIES];
	Visit visits[MAX_VISITS];
	Notice notices[MAX_NOTICES];
	Process processes[FLEXIBLE_ARRAY_MEMBER]; /* max_worker_processes of them */
} Shared;

extern Shared *shared;
extern const char *const role_names[];

#define foreach_process(process)                                                         \
	for (Process *process = shared->processes;                                           \
		 process < shared->processes + max_worker_processes; process++)
#define foreach_entry(entry)                                                             \
	for (JobEntry *entry = shared->entries; entry < shared->entries + MAX_ENTRIES;       \
		 entry++)

extern List *shared_copy_entries(Oid database);

/* These need the lock. */
extern int shared_count_processes(const JobEntry *entry, Role role);
extern bool shared_has_worker(int pid);
extern void shared_note_progress(JobEntry *entry);
extern void shared_wake_processes(const JobEntry *entry, Role role);
extern void shared_release_process(Process *process, bool ended_well);
extern void shared_wake_supervisor(void);
extern void shared_request_visit(Oid database, TimestampTz due);
extern void shared_post_notice(Oid database, int64 job_id, const char *kind,
							   const char *message, const char *detail, bool to_record);
extern JobEntry *shared_find_entry(int64 job_id);
extern void shared_forget_database(Oid database);
extern int shared_capacity(void);

#endif
