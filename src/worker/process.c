/*
 * process.c
 *		What leaders, workers and the clerk have in common.
 *
 * None of them carries on after an error.  Each records what it can and exits, and
 * the supervisor starts another, so recovery is the same as after a crash.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/extension.h"
#include "mb/pg_wchar.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/store.h"
#include "source/sessions.h"
#include "util/json.h"
#include "worker/process.h"
#include "worker/supervisor.h"

/* Keeps our advisory locks apart from users', which have 1 or 2 here. */
#define LOCK_SPACE 0x626C

Process *me;

static bool ended_well;
static MemoryContext work_context;
static MemoryContext source_context;
static List *sources;

/* This runs on FATAL too, after the transaction has been rolled back. */
static void
leave_slot(int code, Datum argument)
{
	process_disconnect();
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	shared_release_process(me, ended_well);
	LWLockRelease(shared->lock);
}

static void
take_slot(void)
{
	Assignment assignment;
	Process *process;

	memcpy(&assignment, MyBgworkerEntry->bgw_extra, sizeof(assignment));
	process = &shared->processes[assignment.slot];

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (process->role != ROLE_NONE && process->ticket == assignment.ticket)
	{
		me = process;
		me->pid = MyProcPid;
		me->latch = MyLatch;
	}
	shared_wake_supervisor();
	LWLockRelease(shared->lock);

	if (me == NULL)
		proc_exit(0);
	on_shmem_exit(leave_slot, 0);
}

static void
pin(const char *name, const char *value)
{
	if (GetConfigOption(name, true, false) != NULL)
		SetConfigOption(name, value, PGC_SUSET, PGC_S_OVERRIDE);
}

/*
 * Connect as the job's owner.  Connecting as a superuser and switching role would
 * not do: a deferred trigger would run as the superuser at commit.
 */
void
process_begin(void)
{
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	work_context =
		AllocSetContextCreate(TopMemoryContext, "bulkload work", ALLOCSET_DEFAULT_SIZES);
	source_context =
		AllocSetContextCreate(TopMemoryContext, "bulkload sources", ALLOCSET_SMALL_SIZES);
	take_slot();
	BackgroundWorkerInitializeConnectionByOid(me->database,
											  me->entry ? me->entry->owner : InvalidOid,
											  BGWORKER_BYPASS_ROLELOGINCHECK);

	/* The database and the role may have defaults for all of these. */
	pin("default_transaction_isolation", "read committed");
	pin("default_transaction_read_only", "off");
	pin("lock_timeout", "0");
	pin("transaction_timeout", "0");
	pin("exit_on_error", "off");
	pin("array_nulls", "on");
	pin("xmloption", "content");
	pin("standard_conforming_strings", "on");
	pin("quote_all_identifiers", "off");
	pin("transform_null_equals", "off");
	pin("track_activities", "on");
	pin("enable_tidscan", "on");
	pin("jit", "off");
	StartTransactionCommand();
	pin("role", "none");
	pin("client_encoding", GetDatabaseEncodingName());
	CommitTransactionCommand();

	pgstat_report_appname(MyBgworkerEntry->bgw_name);
	progress_attach(&me->progress);
	MemoryContextSwitchTo(work_context);
}

/* Casts, defaults and triggers then act as they would have in the caller's session. */
void
process_adopt_settings(const Job *job)
{
	/* We were started for an earlier job of this number. */
	if (job->owner != GetUserId())
		process_exit(false);
	foreach_ptr (char, name, json_keys(job->settings))
		SetConfigOption(name, json_text(job->settings, name), PGC_USERSET, PGC_S_SESSION);
}

void
process_exit(bool well)
{
	ended_well = well;
	AbortOutOfAnyTransaction();
	ConditionVariableBroadcast(&shared->job_changed);
	proc_exit(0);
}

/* Between rounds of work, outside any transaction. */
void
process_reset_memory(void)
{
	MemoryContextReset(work_context);
	MemoryContextSwitchTo(work_context);
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/* For use in PG_CATCH: roll everything back, and return the error. */
ErrorData *
process_catch(void)
{
	ErrorData *error;

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(work_context);
	error = CopyErrorData();
	FlushErrorState();
	AbortOutOfAnyTransaction();
	RESUME_INTERRUPTS();

	MemoryContextSwitchTo(work_context);
	process_disconnect();
	return error;
}

/*
 * What is allocated meanwhile lasts until process_reset_memory().  A leader makes
 * way for DROP EXTENSION, and so do its workers; the next waits for the outcome.
 */
void
transaction_begin(void)
{
	static Oid extension;
	MemoryContext context = CurrentMemoryContext;
	CatalogStatus status;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	MemoryContextSwitchTo(context);

	status = catalog_lock(!OidIsValid(extension) || me->role != ROLE_LEADER);
	if (status != CATALOG_READY)
		process_exit(status == CATALOG_MISSING);

	/* If it was created anew, our job's number may be another job's now. */
	if (OidIsValid(extension) && extension != get_extension_oid("bulkload", false))
		process_exit(true);
	extension = get_extension_oid("bulkload", false);
	PushActiveSnapshot(GetTransactionSnapshot());
	progress_beat();
}

void
transaction_commit(void)
{
	MemoryContext context = CurrentMemoryContext;

	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(context);
	pgstat_report_stat(false);
}

void
transaction_abort(void)
{
	MemoryContext context = CurrentMemoryContext;

	AbortOutOfAnyTransaction();
	MemoryContextSwitchTo(context);
}

void
transaction_next(void)
{
	transaction_commit();
	transaction_begin();
}

/* An exclusive lock on a number, for the rest of the transaction; in any backend. */
bool
transaction_lock_key(int64 key, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (key >> 32), (uint32) key,
						 LOCK_SPACE);
	return LockAcquire(&tag, ExclusiveLock, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

/* It lasts until process_disconnect(), but is not among process_sources(). */
Source *
process_connect_aside(Oid server, bool replication)
{
	MemoryContext old = MemoryContextSwitchTo(source_context);
	const char *name = session_name(my_job_id(), role_names[me->role], MyProcPid);
	Source *source;

	progress_activity("connecting to the source");
	source =
		replication ? source_connect_sender(server, name) : source_connect(server, name);
	MemoryContextSwitchTo(old);
	return source;
}

/* One for reading under the job's snapshot. */
Source *
process_connect(Oid server)
{
	Source *source = process_connect_aside(server, false);
	MemoryContext old = MemoryContextSwitchTo(source_context);

	sources = lappend(sources, source);
	MemoryContextSwitchTo(old);
	return source;
}

List *
process_sources(void)
{
	return sources;
}

void
process_disconnect(void)
{
	sources = NIL;
	MemoryContextReset(source_context);
}
