/*
 * progress.c
 *		How a process shows that it is getting somewhere.
 *
 * Our own loops call progress_beat().  Index builds and queries are the
 * server's code and call nothing, so a timer looks at what the process is doing
 * and beats for it if that is real work.  A user's backend has no Progress, and
 * the calls that it shares with workers do nothing there.
 */
#include "postgres.h"

#include <time.h>

#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "fmgr.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/syscache.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "util/progress.h"

#define SAMPLE_INTERVAL_MS 100

/* Far more than signals use in that interval, as one false beat hides a hang. */
#define LEAST_CPU_NS 5000000

static Progress *own;

/* How many calls of users' functions are under way. */
static volatile sig_atomic_t function_depth;

static volatile sig_atomic_t is_delegated;

static needs_fmgr_hook_type next_needs_fmgr_hook;
static fmgr_hook_type next_fmgr_hook;

void
progress_init(Progress *progress)
{
	pg_atomic_init_u32(&progress->beats, 0);
	pg_atomic_init_u32(&progress->source_pid, 0);
	pg_atomic_init_u64(&progress->task_id, 0);
	pg_atomic_init_u64(&progress->task_rows, 0);
	pg_atomic_init_u64(&progress->task_bytes, 0);
	pg_atomic_init_u64(&progress->total_rows, 0);
	strlcpy(progress->activity, "starting", ACTIVITY_LENGTH);
}

/* Have the counters behind pg_stat_progress_* moved? */
static bool
command_advanced(void)
{
	static uint64 last;
	uint64 sum = 0;
	bool advanced;

	for (int i = 0; i < PGSTAT_NUM_PROGRESS_PARAM; i++)
		sum += MyBEEntry->st_progress_param[i];
	advanced = sum != last;
	last = sum;
	return advanced;
}

static bool
cpu_advanced(void)
{
	static int64 last;
	struct timespec clock;
	int64 now;
	bool advanced;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &clock);
	now = clock.tv_sec * INT64CONST(1000000000) + clock.tv_nsec;
	advanced = now - last > LEAST_CPU_NS;
	last = now;
	return advanced;
}

/*
 * Runs in a signal handler.  A sort reports nothing, so CPU time counts, and so
 * does waiting for a lock or for parallel workers, which ending us would not
 * cure.  None of these count inside a user's function, where they may be an
 * endless loop; there, progress is that the function returns.
 */
static void
sample_progress(void)
{
	uint32 wait_class = *my_wait_event_info & 0xFF000000;
	bool computes = cpu_advanced() && wait_class != PG_WAIT_EXTENSION;
	bool waits = wait_class == PG_WAIT_LOCK || wait_class == PG_WAIT_IPC;

	if ((command_advanced() || computes || waits || is_delegated) && function_depth == 0)
		progress_beat();
}

static bool
source_mentions(HeapTuple function, AttrNumber column, const char *word)
{
	bool isnull;
	Datum body = SysCacheGetAttr(PROCOID, function, column, &isnull);

	return !isnull && strcasestr(TextDatumGetCString(body), word) != NULL;
}

/* A watched function is not inlined, so spare those in SQL that have nothing to scan. */
static bool
function_may_loop(Oid function)
{
	HeapTuple tuple;
	Oid language;
	bool may_loop;

	if (next_needs_fmgr_hook && next_needs_fmgr_hook(function))
		return true;
	if (function < FirstNormalObjectId ||
		!HeapTupleIsValid(tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function))))
		return false;

	language = ((Form_pg_proc) GETSTRUCT(tuple))->prolang;
	if (language == SQLlanguageId)
		may_loop = source_mentions(tuple, Anum_pg_proc_prosrc, "from") ||
				   source_mentions(tuple, Anum_pg_proc_prosqlbody, "RANGETBLENTRY");
	else
		may_loop = language != INTERNALlanguageId && language != ClanguageId;
	ReleaseSysCache(tuple);
	return may_loop;
}

static void
watch_function(FmgrHookEventType event, FmgrInfo *function, Datum *private)
{
	if (next_fmgr_hook)
		next_fmgr_hook(event, function, private);
	function_depth += event == FHET_START ? 1 : -1;
	if (function_depth == 0)
		progress_beat();
}

/* The sampler reads MyBEEntry and our slot, which are both given up on the way out. */
static void
stop_sampling(int code, Datum argument)
{
	disable_all_timeouts(false);
}

void
progress_attach(Progress *progress)
{
	own = progress;
	before_shmem_exit(stop_sampling, 0);
	next_needs_fmgr_hook = needs_fmgr_hook;
	needs_fmgr_hook = function_may_loop;
	next_fmgr_hook = fmgr_hook;
	fmgr_hook = watch_function;
	enable_timeout_every(
		RegisterTimeout(USER_TIMEOUT, sample_progress),
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SAMPLE_INTERVAL_MS),
		SAMPLE_INTERVAL_MS);
}

void
progress_beat(void)
{
	if (own)
		pg_atomic_fetch_add_u32(&own->beats, 1);
}

/* While other servers work on our statement, waiting for them counts as progress. */
void
progress_delegate(bool delegated)
{
	is_delegated = delegated;
}

void
progress_task(int64 task_id)
{
	pg_atomic_write_u64(&own->task_id, task_id);
	pg_atomic_write_u64(&own->task_rows, 0);
	pg_atomic_write_u64(&own->task_bytes, 0);
	progress_beat();
}

void
progress_add(int64 rows, int64 bytes)
{
	pg_atomic_fetch_add_u64(&own->task_rows, rows);
	pg_atomic_fetch_add_u64(&own->total_rows, rows);
	pg_atomic_fetch_add_u64(&own->task_bytes, bytes);
	progress_beat();
}

void
progress_activity(const char *format, ...)
{
	char text[2 * ACTIVITY_LENGTH];
	va_list args;

	if (own == NULL)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	text[pg_mbcliplen(text, (int) strlen(text), ACTIVITY_LENGTH - 1)] = '\0';
	strlcpy(own->activity, text, ACTIVITY_LENGTH);
	progress_statement(text);
}

/* While this is set, the leader beats for us if that backend is computing. */
void
progress_awaiting_source(int pid)
{
	if (own)
		pg_atomic_write_u32(&own->source_pid, pid);
}

void
progress_statement(const char *sql)
{
	if (own)
		pgstat_report_activity(STATE_RUNNING, sql);
}

/* Wait on purpose, which is not being hung.  The latch cuts it short. */
void
progress_sleep(long milliseconds)
{
	static uint32 wait_event;

	if (wait_event == 0)
		wait_event = WaitEventExtensionNew("BulkloadIdle");
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 Min(milliseconds, SAMPLE_INTERVAL_MS), wait_event);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	progress_beat();
}
