/*
 * sessions.c
 *		A job's sessions, as the source's pg_stat_activity shows them.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/hashfn.h"
#include "postmaster/postmaster.h"
#include "utils/builtins.h"

#include "compat.h"
#include "source/sessions.h"

#define ANY_PROCESS "(leader|worker) [0-9]+"

/* Tells this database's jobs from others with the same number. */
uint32
session_tag(void)
{
	uint64 tag = hash_combine64(GetSystemIdentifier(),
								((uint64) PostPortNumber << 32) | MyDatabaseId);

	return murmurhash32((uint32) (tag ^ (tag >> 32)));
}

char *
session_name(int64 job_id, const char *role, int pid)
{
	return psprintf("bulkload job " INT64_FORMAT " %s %d (%08x)", job_id, role, pid,
					session_tag());
}

/* "process" is a regular expression for the role and the process id. */
static List *
query_sessions(Source *source, const char *columns, int64 job_id, const char *process,
			   const char *condition)
{
	return source_ask(source,
					  psprintf("SELECT pg_stat_clear_snapshot();"
							   " SELECT %s FROM pg_stat_get_activity(NULL)"
							   " WHERE application_name ~ '^bulkload job " INT64_FORMAT
							   " %s .%08x'"
							   "   AND %s",
							   columns, job_id, process, session_tag(), condition));
}

/* The process ids of the sessions that are at work, rather than waiting for us. */
List *
sessions_computing(Source *source, int64 job_id)
{
	List *rows =
		query_sessions(source, "pid", job_id, ANY_PROCESS,
					   "state !~ '^idle' AND wait_event_type IS DISTINCT FROM 'Client'");
	List *pids = NIL;

	foreach_ptr (SourceField, row, rows)
		pids = lappend_int(pids, pg_strtoint32(row[0]));
	return pids;
}

/*
 * End the session of a dead worker, or with 0 all but our own.  Behind a silent
 * link they would keep their locks and snapshot for hours.  A pooler's idle
 * session may still bear the name, and is left alone.
 */
void
sessions_terminate(Source *source, int64 job_id, int worker_pid)
{
	query_sessions(source, "pg_terminate_backend(pid)", job_id,
				   worker_pid ? psprintf("worker %d", worker_pid) : ANY_PROCESS,
				   "pid <> pg_backend_pid() AND state <> 'idle'"
				   " AND pg_get_userbyid(usesysid) = session_user");
}
