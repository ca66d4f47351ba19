/*
 * plan.h
 *		Planning a job and its tables.
 */
#ifndef BULKLOAD_PLAN_H
#define BULKLOAD_PLAN_H

#include "plan/request.h"
#include "source/snapshot.h"
#include "target/inspect.h"

/* What is known about one PostgreSQL server while its tables are planned. */
typedef struct Origin
{
	Source *source;
	SourceSnapshot *snapshot; /* NULL until it is needed */
	bool asked_native;
	const char *native_obstacle;
} Origin;

/* job.c */
extern void plan_job(Job *job, Request *request, int workers, int free_workers);
extern void plan_report_busy(const JobTable *table, int64 holder);

/* table.c */
extern bool plan_reads_postgres(const JobTable *table);
extern void plan_table(const Job *job, JobTable *table, Origin *origin,
					   const RemoteTable *remote);
extern bool plan_key_is_unique(const Job *job, const JobTable *table, Source *source,
							   const RemoteTable *remote);

/* protocol.c */
extern const char *plan_protocol(const Job *job, JobTable *table);
extern void plan_note_target(JobTable *table, const TargetFacts *facts);
extern TargetFacts *plan_check_target(const Job *job, const JobTable *table,
									  bool indexes_too);
extern void plan_check_empty(const JobTable *table);

/* follow.c */
extern void plan_check_follow(Jsonb *arguments, LoadMode mode);
extern void plan_follow(const Job *job, JobTable *table, Source *source,
						const RemoteTable *remote);

/* sequences.c */
extern Jsonb *plan_sequence_positions(const JobTable *table);

/* incremental.c */
extern const char *plan_incremental(const Job *job, JobTable *table, Origin *origin,
									const char **reason);
extern bool plan_baseline_holds(const JobTable *table, const SourceSnapshot *snapshot);

#endif
