/*
 * wait.h
 *		Waiting for a job, from a procedure.
 */
#ifndef BULKLOAD_WAIT_H
#define BULKLOAD_WAIT_H

#include "datatype/timestamp.h"
#include "fmgr.h"

#include "catalog/job.h"

extern TimestampTz wait_begin(FunctionCallInfo fcinfo, const char *procedure);
extern JobState wait_for_job(int64 job_id, TimestampTz deadline);

#endif
