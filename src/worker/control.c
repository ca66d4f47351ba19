/*
 * control.c
 *		Changes of a job's state that both users and our own processes make.
 */
#include "postgres.h"

#include <sys/statvfs.h>

#include "catalog/namespace.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "catalog/event.h"
#include "catalog/segment.h"
#include "compat.h"
#include "plan/plan.h"
#include "settings.h"
#include "shard/shard.h"
#include "target/draft.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/names.h"
#include "util/sql.h"
#include "worker/control.h"
#include "worker/errands.h"
#include "worker/registry.h"
#include "worker/shared.h"

/* Each takes several locks; the clerk drops the rest, one to a transaction. */
#define MOST_DROPS_AT_ONCE 100
#define DROP_LOCK_TIMEOUT "200ms"

/* See control_has_room_again(). */
#define ROOM_TO_RESUME (INT64CONST(16) * 1024 * 1024)
#define AMPLE_ROOM_AFTER_S 600

/* All of an error but its message. */
char *
control_describe_error(const ErrorData *error)
{
	List *parts = NIL;

	if (error->detail != NULL)
		parts = lappend(parts, error->detail);
	if (error->hint != NULL)
		parts = lappend(parts, error->hint);
	return names_join(
		lappend(parts, psprintf("SQLSTATE %s.", unpack_sql_state(error->sqlerrcode))),
		"  ");
}

/* The disk that an error is about: the tablespace in its message, or else the default. */
static struct statvfs
disk_of(const ErrorData *error)
{
	const char *link = strstr(error->message, "pg_tblspc/");
	struct statvfs disk;

	if (statvfs(link ? psprintf("pg_tblspc/%u", atooid(link + strlen("pg_tblspc/"))) :
					   "base",
				&disk) != 0)
		memset(&disk, 0, sizeof(disk));
	return disk;
}

static int64
free_space(struct statvfs disk)
{
	return (int64) (disk.f_bavail * disk.f_frsize);
}

/*
 * For a job that failed on a full disk.  What filled that may have been gone by the
 * time we measured, like a query's temporary files, so ample room counts too; but not
 * at once, in case the cause is one that we cannot see.
 */
bool
control_has_room_again(const Job *job)
{
	struct statvfs disk = disk_of(fault_from_json(job->error));
	int64 margin = Min(ROOM_TO_RESUME, (int64) (disk.f_blocks * disk.f_frsize) / 10 + 1);
	int64 needed = margin;

	if (free_space(disk) >= job->free_space + margin)
		return true;
	foreach_ptr (JobTable, table, table_list(job->id))
		needed += table->bytes;
	return free_space(disk) >= needed && job_ended_before(job->id, AMPLE_ROOM_AFTER_S);
}

void
control_fail(Job *job, const ErrorData *error)
{
	char *detail = control_describe_error(error);

	task_release_running(job->id);
	job->free_space =
		fault_kind(error) == FAULT_DISK_FULL ? free_space(disk_of(error)) : -1;
	job_save(job);
	job_set_state(job, JOB_FAILED, error);
	event_insert(job->id, "job_failed", error->message, detail);
	registry_visit_at_commit();

	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
	shared_post_notice(MyDatabaseId, job->id, "job_failed", error->message, detail,
					   false);
	LWLockRelease(shared->lock);
}

/* The user may have mended the target.  Only a change of indexes needs no new plan. */
static void
accept_target(const Job *job, JobTable *table)
{
	TargetFacts *facts;
	Scope scope;

	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(table->target)))
		return;

	/* Inspecting it plans its expressions, which may run users' functions. */
	scope = scope_enter(job->owner);
	facts = target_inspect(table->target);
	scope_leave(scope);
	if (table->target_print == NULL ||
		strcmp(facts->layout_print, table->target_print) != 0 ||
		(mode_publishes(job->mode) && table->direct && facts->needs_sql != NULL))
		table->step = STEP_PLANNING;
	plan_note_target(table, facts);
}

/* Have all that was read proved against the source as it is now, or else read again. */
static void
refresh_table(const Job *job, JobTable *table)
{
	batches_reopen(table);
	table->step = Min(table->step, STEP_READING);
	accept_target(job, table);
}

/* For a paused or failed job. */
void
control_resume(Job *job, const char *why)
{
	bool refresh = job->state == JOB_FAILED && !job_has_applied(job->id);

	task_revive(job->id);
	foreach_ptr (JobTable, table, table_list(job->id))
	{
		if (refresh)
			refresh_table(job, table);
		table->error = NULL;
		table_save(table);
	}
	if (refresh)
		job_set_phase(job, PHASE_READING);

	job->failures = 0;
	job->free_space = -1;
	job_save(job);
	job_set_state(job, JOB_QUEUED, NULL);
	event_insert(job->id, "job_resumed", why, NULL);
	registry_start_at_commit(job);
}

static char *
summary_message(const Job *job)
{
	JobTotals totals = job_totals(job->id);
	double seconds = (double) Max(totals.elapsed_ms, 1) / 1000;
	StringInfoData message;

	initStringInfo(&message);
	appendStringInfo(&message, "loaded %s %s (%s) into %s %s in %.*f s, %s rows/s",
					 format_count(totals.rows_loaded),
					 totals.rows_loaded == 1 ? "row" : "rows", totals.size,
					 format_count(totals.tables), totals.tables == 1 ? "table" : "tables",
					 seconds < 1 ? 3 : 1, seconds,
					 format_count((int64) ((double) totals.rows_loaded / seconds)));
	if (!mode_publishes(job->mode))
		appendStringInfo(&message, "; %s inserted, %s updated, %s deleted",
						 format_count(totals.rows_inserted),
						 format_count(totals.rows_updated),
						 format_count(totals.rows_deleted));
	if (totals.rows_rejected > 0)
		appendStringInfo(&message, "; %s set aside in bulkload.rejects",
						 format_count(totals.rows_rejected));
	return message.data;
}

/* What is left for the user to do. */
static char *
summary_detail(const Job *job)
{
	List *lines = NIL;
	List *targets = NIL;
	List *views;

	foreach_ptr (JobTable, table, table_list(job->id))
	{
		targets = lappend_oid(targets, table->target);
		if (table->note != NULL)
			lines = lappend(lines, psprintf("%s %s; not carried over: %s.",
											table->creates_target ? "Created" : "Loaded",
											table_target_name(table), table->note));
	}
	if ((views = target_materialized_views(targets)) != NIL)
		lines = lappend(lines, psprintf("Materialized views to refresh: %s.",
										names_join(views, ", ")));
	return lines ? names_join(lines, "\n") : NULL;
}

/* How often the clerk looks for history to purge. */
long
control_purge_interval_ms(void)
{
	return Max(Min(settings.history_retention, SECS_PER_HOUR), LEAST_RETENTION_S) * 1000L;
}

void
control_complete(Job *job)
{
	job_set_state(job, JOB_COMPLETE, NULL);
	event_insert(job->id, "job_complete", summary_message(job), summary_detail(job));
	registry_request_visit(control_purge_interval_ms());
}

/* The state follows once the stream is open. */
void
control_begin_following(Job *job)
{
	job_set_state(job, JOB_RUNNING, NULL); /* brings its clock up to date */
	job_set_phase(job, PHASE_FOLLOWING);
	event_insert(job->id, "job_following",
				 psprintf("%s; following the source", summary_message(job)),
				 summary_detail(job));
}

void
control_drop_work(const Work *work)
{
	stage_drop(work->relid);
	if (OidIsValid(work->leaf))
		drop_hidden(RelationRelationId, work->relid);
	else
		draft_drop(get_namespace_oid(work->draft_name, true));
}

static void
drop_next_abandoned(void *argument)
{
	Oid *last = argument;
	Work *work = work_take_abandoned(*last);
	int level = NewGUCNestLevel();

	*last = work ? work->relid : InvalidOid;
	scope_set("lock_timeout", DROP_LOCK_TIMEOUT);
	if (work != NULL)
		control_drop_work(work);
	AtEOXact_GUC(false, level);
}

/*
 * Drop the abandoned work table that comes after *last, which is invalid at the start
 * and at the end.  False if it is in use, as by a process that will not die, or has rows
 * on a node of Citus that is down.
 */
bool
control_drop_next(Oid *last)
{
	Oid previous = *last;
	ErrorData *error = attempt_call(drop_next_abandoned, last);

	if (error != NULL &&
		(*last == previous || (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE &&
							   fault_kind(error) != FAULT_SOURCE_AWAY)))
		ReThrowError(error);
	return error == NULL;
}

void
control_drop_abandoned(void)
{
	Oid last = InvalidOid;

	for (int i = 0; i < MOST_DROPS_AT_ONCE; i++)
		if (!control_drop_next(&last) || !OidIsValid(last))
			break;
	registry_visit_at_commit();
}

/* Forget all that was done for a table, whose job has no process running. */
void
control_give_up_table(JobTable *table, Step step, const ErrorData *error)
{
	table_forget_plan(table);
	table->step = step;
	table->error = error ? fault_to_json(error) : NULL;
	if (table->creates_target)
		table->target = InvalidOid;
	table_save(table);
}

/* Likewise, and go back to where the job's other tables do not count on this one. */
void
control_remove_table(Job *job, JobTable *table, Step step, const ErrorData *error)
{
	bool is_applied = table->step == STEP_APPLYING &&
					  task_table_is_idle(table_get(job->id, table->apply_group));

	foreach_ptr (JobTable, other,
				 table->step == STEP_APPLYING && !is_applied ? table_list(job->id) : NIL)
		if (other->number != table->number && other->apply_group == table->apply_group)
		{
			task_delete_applying(other);
			other->step = STEP_READY;
			other->error = NULL;
			table_save(other);
		}
	control_give_up_table(table, step, error);

	/* That the job has to start over for this is not its fault. */
	job->failures = 0;
	job_save(job);

	/* Keys that were checked against its work tables now refer to the target as it is. */
	task_delete_kind(job->id, TASK_FOREIGN_KEY);
	if (mode_publishes(job->mode) && job->phase > PHASE_INDEXING &&
		!job_has_applied(job->id))
		job_set_phase(job, PHASE_INDEXING);
}

void
control_cancel(Job *job)
{
	task_release_running(job->id);
	foreach_ptr (JobTable, table, table_list(job->id))
		work_abandon(job->id, table->number);
	job_set_state(job, JOB_CANCELLED, NULL);
	errand_remove_slot_at_commit(job);
	event_insert(job->id, "job_cancelled",
				 job_has_applied(job->id) ? "cancelled; what was already applied stays" :
											"cancelled; the targets are as they were",
				 NULL);
	control_drop_abandoned();
}
