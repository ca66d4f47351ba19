/*
 * access.h
 *		The checks at the door of each SQL function.
 */
#ifndef BULKLOAD_ACCESS_H
#define BULKLOAD_ACCESS_H

#include "fmgr.h"

#include "catalog/job.h"

extern void access_require_supervisor(void);
extern void access_require_writable(const char *function);
extern int access_quote_plainly(void);
extern void access_check_job(const Job *job);
extern Job *access_job(FunctionCallInfo fcinfo);
extern Job *access_lock_job(const Job *job);
extern Job *access_take_job(const Job *job);

#endif
