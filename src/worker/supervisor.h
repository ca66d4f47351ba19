/*
 * supervisor.h
 *		The one process per server that starts and watches all our others.
 */
#ifndef BULKLOAD_SUPERVISOR_H
#define BULKLOAD_SUPERVISOR_H

#include "worker/shared.h"

/* What a process is started with, in bgw_extra. */
typedef struct Assignment
{
	int slot;
	uint64 ticket;
} Assignment;

/* supervisor.c */
extern void supervisor_install(void);

/* drop_guard.c */
extern void drop_guard_install(void);

/* launcher.c; all but the first need the lock */
extern void launcher_begin(void);
extern void launcher_reap(void);
extern bool launcher_start(Role role, Oid database, JobEntry *entry);
extern void launcher_schedule(TimestampTz now, int reserved, TimestampTz *wake_at);

/* watchdog.c; needs the lock */
extern void watchdog_check(TimestampTz now, TimestampTz *wake_at);

/* mail.c */
extern void mail_send(const Notice *notice, const char *database, int encoding);
extern bool mail_has_room(void);
extern void mail_reap(TimestampTz now, TimestampTz *wake_at);

static inline void
wake_by(TimestampTz *wake_at, TimestampTz time)
{
	*wake_at = Min(*wake_at, time);
}

#endif
