/*
 * sessions.h
 *		A job's sessions, as the source's pg_stat_activity shows them.
 */
#ifndef BULKLOAD_SESSIONS_H
#define BULKLOAD_SESSIONS_H

#include "source/connection.h"

extern uint32 session_tag(void);
extern char *session_name(int64 job_id, const char *role, int pid);
extern List *sessions_computing(Source *source, int64 job_id);
extern void sessions_terminate(Source *source, int64 job_id, int worker_pid);

#endif
