/*
 * supervisor.c
 *		The one process per server that starts and watches all our others.
 *
 * It is connected to no database and reads only pg_database, so it waits on no
 * source and on no user's lock.  What has to be read or written in a database, it
 * sends a clerk for.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "worker/supervisor.h"

#define RESTART_AFTER_S 1
#define LONGEST_SLEEP_MS 60000
#define CLOSED_RETRY_MS 5000

PGDLLEXPORT void bulkload_supervisor_main(Datum argument);

/* The databases that the clerk has yet to look at for the first time. */
static List *unvisited;

/* Copies of the rows of pg_database.  Without a database, only a scan works. */
static List *
list_databases(void)
{
	MemoryContext context = CurrentMemoryContext;
	List *databases = NIL;
	Relation catalog;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	MemoryContextSwitchTo(context);
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
		if (((Form_pg_database) GETSTRUCT(tuple))->datconnlimit !=
			DATCONNLIMIT_INVALID_DB)
			databases = lappend(databases, GETSTRUCT(heap_copytuple(tuple)));
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(context);
	return databases;
}

static void
plan_first_visits(void)
{
	foreach_ptr (FormData_pg_database, database, list_databases())
	{
		MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);

		unvisited = list_append_unique_oid(unvisited, database->oid);
		MemoryContextSwitchTo(old);
	}
}

/* NULL if it is gone. */
static Form_pg_database
find_database(Oid oid)
{
	foreach_ptr (FormData_pg_database, database, list_databases())
		if (database->oid == oid)
			return database;
	return NULL;
}

/* It is gone, or takes no connections.  The clerk goes there once it does. */
static void
put_database_aside(Oid database, Form_pg_database form, TimestampTz now)
{
	foreach_entry (entry)
		if (entry->database == database)
			entry->needs_leader = false;
	if (form == NULL || form->datistemplate)
		shared_forget_database(database);
	else
		shared_request_visit(database, TimestampTzPlusMilliseconds(now, CLOSED_RETRY_MS));
}

/* The database that is next for the clerk, if none is out and one is due. */
static Oid
next_visit(TimestampTz now, TimestampTz *wake_at)
{
	Visit *next = NULL;

	if (shared_count_processes(NULL, ROLE_CLERK) > 0)
		return InvalidOid;
	for (Visit *visit = shared->visits; visit < shared->visits + MAX_VISITS; visit++)
		if (OidIsValid(visit->database) && (next == NULL || visit->due < next->due))
			next = visit;

	if (next != NULL && next->due <= now)
		return next->database;
	if (next != NULL)
		wake_by(wake_at, next->due);
	return unvisited ? linitial_oid(unvisited) : InvalidOid;
}

static void
strike_visit(Oid database)
{
	for (Visit *visit = shared->visits; visit < shared->visits + MAX_VISITS; visit++)
		if (visit->database == database)
			visit->database = InvalidOid;
	unvisited = list_delete_oid(unvisited, database);
}

/* Returns whether a clerk is still waiting for a slot. */
static bool
send_clerk(TimestampTz now, TimestampTz *wake_at)
{
	Oid database;
	Form_pg_database form;
	bool is_open, waiting;

	LWLockAcquire(shared->lock, LW_SHARED);
	database = next_visit(now, wake_at);
	LWLockRelease(shared->lock);
	if (!OidIsValid(database))
		return false;

	form = find_database(database);
	is_open = form != NULL && form->datallowconn;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	waiting = is_open && !launcher_start(ROLE_CLERK, database, NULL);
	if (!waiting)
		strike_visit(database);
	if (!is_open)
		put_database_aside(database, form, now);
	LWLockRelease(shared->lock);

	wake_by(wake_at, is_open ? TimestampTzPlusMilliseconds(now, 1000) : now);
	return waiting;
}

static void
send_mail(void)
{
	for (Notice *notice = shared->notices;
		 notice < shared->notices + MAX_NOTICES && mail_has_room(); notice++)
	{
		Notice copy;
		Form_pg_database database;

		if (!notice->to_mail)
			continue;
		LWLockAcquire(shared->lock, LW_EXCLUSIVE);
		copy = *notice;
		notice->to_mail = false;
		LWLockRelease(shared->lock);

		if ((database = find_database(copy.database)) != NULL)
			mail_send(&copy, NameStr(database->datname), database->encoding);
	}
}

/* history_retention may have changed. */
static void
reload_settings(void)
{
	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	for (Visit *visit = shared->visits; visit < shared->visits + MAX_VISITS; visit++)
		visit->due = 0;
	LWLockRelease(shared->lock);
}

/* Returns when it next has something to do. */
static TimestampTz
supervise(void)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz wake_at = TimestampTzPlusMilliseconds(now, LONGEST_SLEEP_MS);
	bool visit_all, clerk_waits;

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	launcher_reap();
	watchdog_check(now, &wake_at);
	visit_all = shared->visit_all;
	shared->visit_all = false;
	LWLockRelease(shared->lock);

	if (visit_all)
		plan_first_visits();
	clerk_waits = send_clerk(now, &wake_at);

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	if (unvisited == NIL && shared_count_processes(NULL, ROLE_CLERK) == 0)
		shared->is_surveyed = true;
	launcher_schedule(now, clerk_waits, &wake_at);
	LWLockRelease(shared->lock);

	/* The first makes room; the second sets a time to see to the new commands. */
	mail_reap(now, &wake_at);
	send_mail();
	mail_reap(now, &wake_at);
	return wake_at;
}

static void
step_down(int code, Datum argument)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	shared->supervisor = NULL;
	LWLockRelease(shared->lock);
}

void
bulkload_supervisor_main(Datum argument)
{
	MemoryContext round = AllocSetContextCreate(TopMemoryContext, "bulkload supervisor",
												ALLOCSET_DEFAULT_SIZES);

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	pgstat_report_appname("bulkload supervisor");

	on_shmem_exit(step_down, 0);
	launcher_begin();
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	shared->supervisor = MyLatch;
	shared->visit_all = true;
	LWLockRelease(shared->lock);

	for (;;)
	{
		TimestampTz wake_at;

		ResetLatch(MyLatch);

		/* There is no query here for pg_cancel_backend() to cancel. */
		QueryCancelPending = false;
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
			reload_settings();

		MemoryContextSwitchTo(round);
		wake_at = supervise();
		MemoryContextReset(round);
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 TimestampDifferenceMilliseconds(GetCurrentTimestamp(), wake_at),
						 WaitEventExtensionNew("BulkloadSupervisor"));
	}
}

/*
 * On a standby, the supervisor starts at promotion.  In the servers that pg_upgrade runs
 * there is none, as a job would change the tables after they were dumped.
 */
void
supervisor_install(void)
{
	BackgroundWorker supervisor = {.bgw_name = "bulkload supervisor",
								   .bgw_type = "bulkload supervisor",
								   .bgw_flags = BGWORKER_SHMEM_ACCESS |
												BGWORKER_BACKEND_DATABASE_CONNECTION,
								   .bgw_start_time = BgWorkerStart_RecoveryFinished,
								   .bgw_restart_time = RESTART_AFTER_S,
								   .bgw_library_name = "bulkload",
								   .bgw_function_name = "bulkload_supervisor_main"};

	if (IsBinaryUpgrade)
		return;
	RegisterBackgroundWorker(&supervisor);
	drop_guard_install();
}
