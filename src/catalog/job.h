/*
 * job.h
 *		Rows of bulkload.job.
 */
#ifndef BULKLOAD_JOB_H
#define BULKLOAD_JOB_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

typedef enum LoadMode
{
	MODE_COPY,
	MODE_REPLACE,
	MODE_APPEND,
	MODE_UPSERT,
	MODE_DELETE,
	MODE_MERGE
} LoadMode;

/* Does the mode give the target new contents, all at once? */
#define mode_publishes(mode) ((mode) == MODE_COPY || (mode) == MODE_REPLACE)

typedef enum JobState
{
	JOB_QUEUED,
	JOB_RUNNING,
	JOB_FOLLOWING,
	JOB_PAUSED,
	JOB_FAILED,
	JOB_COMPLETE,
	JOB_CANCELLED
} JobState;

#define job_is_runnable(job) ((job)->state <= JOB_FOLLOWING)
#define job_is_finished(job) ((job)->state >= JOB_COMPLETE)

/* See worker/leader.c. */
typedef enum Phase
{
	PHASE_READING,
	PHASE_INDEXING,
	PHASE_CHECKING,
	PHASE_PUBLISHING,
	PHASE_APPLYING,
	PHASE_FINISHING,
	PHASE_FOLLOWING
} Phase;

extern const char *const mode_names[];
extern const char *const job_state_names[];
extern const char *const phase_names[];

typedef struct Job
{
	int64 id;
	Oid owner;
	Jsonb *arguments;
	Jsonb *settings;
	char *matched;
	LoadMode mode;
	JobState state;
	Phase phase;
	int workers;
	int64 max_rate;
	int64 max_errors;
	int epoch;
	int failures;
	bool source_is_away;
	int64 free_space;
	Jsonb *error;
} Job;

typedef struct JobTotals
{
	int64 tables;
	int64 rows_loaded;
	int64 rows_inserted;
	int64 rows_updated;
	int64 rows_deleted;
	int64 rows_rejected;
	char *size;
	int64 elapsed_ms;
} JobTotals;

/* Whatever the setting, whoever waits for a job has this long to see how it ended. */
#define LEAST_RETENTION_S 1

extern void job_insert(Job *job);
extern Job *job_get(int64 job_id);
extern Job *job_lock(int64 job_id);
extern List *job_list_unfinished(void);

extern void job_set_state(Job *job, JobState state, const ErrorData *error);
extern void job_set_phase(Job *job, Phase phase);
extern void job_set_epoch(const Job *job);
extern bool job_note_cluster(int64 job_id);
extern void job_save(const Job *job);
extern bool job_source_away_too_long(int64 job_id);
extern void job_source_is_back(int64 job_id);

extern bool job_ended_before(int64 job_id, int seconds_ago);
extern bool job_has_applied(int64 job_id);
extern JobTotals job_totals(int64 job_id);
extern char *job_progress_line(int64 job_id);
extern void job_purge_history(void);

#endif
