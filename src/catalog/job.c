/*
 * job.c
 *		Rows of bulkload.job.
 *
 * Whoever changes a job's state or saves it holds its row lock, from job_lock().
 */
#include "postgres.h"

#include "access/xlog.h"

#include "catalog/job.h"
#include "catalog/store.h"
#include "compat.h"
#include "settings.h"
#include "util/fault.h"
#include "util/names.h"

const char *const mode_names[] = {"copy",	"replace", "append", "upsert",
								  "delete", "merge",   NULL};
const char *const job_state_names[] = {"queued", "running",	 "following", "paused",
									   "failed", "complete", "cancelled", NULL};
const char *const phase_names[] = {"reading",  "indexing",	"checking",	 "publishing",
								   "applying", "finishing", "following", NULL};

static void *
job_from_row(const Row *row)
{
	Job *job;

	if (row == NULL)
		return NULL;
	job = palloc(sizeof(Job));
	job->id = row_int(row, "job_id");
	job->owner = row_oid(row, "owner");
	job->arguments = row_json(row, "arguments");
	job->settings = row_json(row, "settings");
	job->matched = row_text(row, "matched");
	job->mode = catalog_enum(mode_names, row_text(row, "mode"));
	job->state = catalog_enum(job_state_names, row_text(row, "state"));
	job->phase = catalog_enum(phase_names, row_text(row, "phase"));
	job->workers = (int) row_int(row, "workers");
	job->max_rate = row_int(row, "max_rate");
	job->max_errors = row_int(row, "max_errors");
	job->epoch = (int) row_int(row, "epoch");
	job->failures = (int) row_int(row, "failures");
	job->source_is_away = row_text(row, "away_since") != NULL;
	job->free_space = row_count(row, "free_space");
	job->error = row_json(row, "error");
	return job;
}

/* Fills in the id and the defaults. */
void
job_insert(Job *job)
{
	Row *row = catalog_row(
		"INSERT INTO bulkload.job"
		" (owner, arguments, settings, mode, max_rate, max_errors, matched, system_id)"
		" VALUES ($1, $2, $3, $4, $5, $6, $7, $8)"
		" RETURNING *",
		arg_oid(job->owner), arg_json(job->arguments), arg_json(job->settings),
		arg_text(mode_names[job->mode]), arg_int(job->max_rate), arg_int(job->max_errors),
		arg_text(job->matched), arg_int((int64) GetSystemIdentifier()));

	*job = *(Job *) job_from_row(row);
}

/* NULL if there is no such job. */
Job *
job_get(int64 job_id)
{
	return job_from_row(
		catalog_row("SELECT * FROM bulkload.job WHERE job_id = $1", arg_int(job_id)));
}

Job *
job_lock(int64 job_id)
{
	return job_from_row(catalog_row(
		"SELECT * FROM bulkload.job WHERE job_id = $1 FOR UPDATE", arg_int(job_id)));
}

List *
job_list_unfinished(void)
{
	List *rows = catalog_run("SELECT * FROM bulkload.job"
							 " WHERE state NOT IN ('complete', 'cancelled')"
							 " ORDER BY job_id",
							 NULL, 0);

	return rows_read(rows, job_from_row);
}

/* Also keeps the job's clock, which runs only in the state "running". */
void
job_set_state(Job *job, JobState state, const ErrorData *error)
{
	job->state = state;
	job->error = error ? fault_to_json(error) : NULL;
	catalog_query(
		"UPDATE bulkload.job"
		" SET state = $2, error = $3, away_since = NULL,"
		"     started_at = coalesce(started_at, CASE $2 WHEN 'running' THEN at END),"
		"     resumed_at = CASE $2 WHEN 'running' THEN at END,"
		"     earlier_time = earlier_time + coalesce(at - resumed_at, '0'),"
		"     finished_at = CASE WHEN $2 IN ('failed', 'complete', 'cancelled') THEN at END"
		" FROM clock_timestamp() AS at"
		" WHERE job_id = $1",
		arg_int(job->id), arg_text(job_state_names[state]), arg_json(job->error));
	if (job_is_finished(job))
		catalog_query(
			"UPDATE bulkload.job_table SET holds_target = false WHERE job_id = $1",
			arg_int(job->id));
}

void
job_set_phase(Job *job, Phase phase)
{
	job->phase = phase;
	catalog_query("UPDATE bulkload.job SET phase = $2 WHERE job_id = $1",
				  arg_int(job->id), arg_text(phase_names[phase]));
}

void
job_set_epoch(const Job *job)
{
	catalog_query("UPDATE bulkload.job SET epoch = $2 WHERE job_id = $1",
				  arg_int(job->id), arg_int(job->epoch));
}

/* Returns whether the job was last in another cluster, as before pg_upgrade. */
bool
job_note_cluster(int64 job_id)
{
	return catalog_row("UPDATE bulkload.job SET system_id = $2"
					   " WHERE job_id = $1 AND system_id <> $2"
					   " RETURNING job_id",
					   arg_int(job_id), arg_int((int64) GetSystemIdentifier())) != NULL;
}

/* Store all that may change, but for the state, phase and epoch. */
void
job_save(const Job *job)
{
	catalog_query("UPDATE bulkload.job"
				  " SET workers = $2, max_rate = $3, max_errors = $4, failures = $5,"
				  "     free_space = $6, matched = $7"
				  " WHERE job_id = $1",
				  arg_int(job->id), arg_int(job->workers), arg_int(job->max_rate),
				  arg_int(job->max_errors), arg_int(job->failures),
				  arg_count(job->free_space), arg_text(job->matched));
}

/* Note that the source did not answer; has that lasted past reconnect_timeout? */
bool
job_source_away_too_long(int64 job_id)
{
	return row_bool(
		catalog_row(
			"UPDATE bulkload.job"
			" SET away_since = coalesce(away_since, clock_timestamp())"
			" WHERE job_id = $1"
			" RETURNING clock_timestamp() - away_since >= $2 * interval '1ms' AS over",
			arg_int(job_id), arg_int(settings.reconnect_timeout)),
		"over");
}

void
job_source_is_back(int64 job_id)
{
	catalog_query("UPDATE bulkload.job SET away_since = NULL"
				  " WHERE job_id = $1 AND away_since IS NOT NULL",
				  arg_int(job_id));
}

bool
job_ended_before(int64 job_id, int seconds_ago)
{
	return catalog_row("SELECT FROM bulkload.job"
					   " WHERE job_id = $1"
					   "   AND finished_at < clock_timestamp() - $2 * interval '1s'",
					   arg_int(job_id), arg_int(seconds_ago)) != NULL;
}

/* Has the job changed any target yet? */
bool
job_has_applied(int64 job_id)
{
	return catalog_row("SELECT FROM bulkload.job_table"
					   " WHERE job_id = $1 AND step IN ('finishing', 'complete')"
					   " UNION ALL"
					   " SELECT FROM bulkload.task"
					   " WHERE job_id = $1 AND kind = 'apply' AND state = 'complete'"
					   " LIMIT 1",
					   arg_int(job_id)) != NULL;
}

JobTotals
job_totals(int64 job_id)
{
	Row *row = catalog_row(
		"SELECT k.*,"
		"       (SELECT count(*) FROM bulkload.job_table"
		"        WHERE job_id = $1 AND step <> 'skipped') AS tables,"
		"       (SELECT count(*) FROM bulkload.reject WHERE job_id = $1) AS rejected,"
		"       (extract(epoch FROM j.earlier_time) * 1000)::bigint AS elapsed_ms"
		" FROM bulkload.job j,"
		"      (SELECT sum(rows_loaded)::bigint -"
		"              (SELECT count(*) FROM bulkload.reject"
		"               WHERE job_id = $1 AND task_id IS NULL) AS loaded,"
		"              sum(rows_inserted)::bigint AS inserted,"
		"              sum(rows_updated)::bigint AS updated,"
		"              sum(rows_deleted)::bigint AS deleted,"
		"              pg_size_pretty(coalesce(sum(bytes_read), 0)) AS size"
		"       FROM bulkload.task WHERE job_id = $1) k"
		" WHERE j.job_id = $1",
		arg_int(job_id));

	return (JobTotals){.tables = row_int(row, "tables"),
					   .rows_loaded = row_int(row, "loaded"),
					   .rows_inserted = row_int(row, "inserted"),
					   .rows_updated = row_int(row, "updated"),
					   .rows_deleted = row_int(row, "deleted"),
					   .rows_rejected = row_int(row, "rejected"),
					   .size = row_text(row, "size"),
					   .elapsed_ms = row_int(row, "elapsed_ms")};
}

/* What the view "jobs" shows, in a line. */
char *
job_progress_line(int64 job_id)
{
	Row *row = catalog_row("SELECT coalesce(phase, state) AS phase, progress, percent,"
						   "       rows_loaded, rows_per_sec, eta"
						   " FROM bulkload.jobs WHERE job_id = $1",
						   arg_int(job_id));
	const char *eta = row_text(row, "eta");

	return psprintf("%s %5s%%  %s rows, %s rows/s, %s%s%s", row_text(row, "progress"),
					row_text(row, "percent"), format_count(row_int(row, "rows_loaded")),
					format_count(row_int(row, "rows_per_sec")), row_text(row, "phase"),
					eta ? ", ETA " : "", eta ? eta : "");
}

/* Forget the jobs that finished longer ago than history_retention. */
void
job_purge_history(void)
{
	catalog_query(
		"WITH old AS (DELETE FROM bulkload.job"
		"             WHERE state IN ('complete', 'cancelled')"
		"               AND finished_at < clock_timestamp() - $1 * interval '1s'"
		"             RETURNING job_id),"
		" tables AS (DELETE FROM bulkload.job_table t USING old WHERE t.job_id = old.job_id),"
		" segments AS (DELETE FROM bulkload.segment t USING old WHERE t.job_id = old.job_id),"
		" tasks AS (DELETE FROM bulkload.task t USING old WHERE t.job_id = old.job_id),"
		" snapshots AS (DELETE FROM bulkload.snapshot t USING old WHERE t.job_id = old.job_id),"
		" streams AS (DELETE FROM bulkload.stream t USING old WHERE t.job_id = old.job_id),"
		" rejects AS (DELETE FROM bulkload.reject t USING old WHERE t.job_id = old.job_id)"
		" DELETE FROM bulkload.event t USING old WHERE t.job_id = old.job_id",
		arg_int(Max(settings.history_retention, LEAST_RETENTION_S)));
}
