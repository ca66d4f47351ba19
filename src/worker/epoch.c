/*
 * epoch.c
 *		The leader's hold on the sources: one snapshot each, and the tables' locks.
 *
 * Each leader that finds something left to read begins a new epoch.  Every batch
 * that an earlier one finished is then queued again, to be proved or read anew, so
 * a job always ends with all its rows under one snapshot.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "utils/syscache.h"

#include "catalog/event.h"
#include "catalog/segment.h"
#include "catalog/snapshot.h"
#include "follow/origin.h"
#include "plan/plan.h"
#include "source/foreign.h"
#include "source/sessions.h"
#include "util/fault.h"
#include "util/json.h"
#include "util/names.h"
#include "worker/control.h"
#include "worker/following.h"
#include "worker/process.h"
#include "worker/registry.h"
#include "worker/tasks.h"

/* Waiting for one lock while holding others could deadlock with the source's own DDL. */
#define LOCK_TIMEOUT_MS 500

typedef struct Replan
{
	const Job *job;
	JobTable *table;
	Origin *origin;
	const RemoteTable *remote;
} Replan;

static void
plan_again(void *argument)
{
	Replan *replan = argument;
	JobTable *table = replan->table;

	/* The target may have been dropped and made again. */
	if (!table->creates_target &&
		!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(table->target)))
		table->target = get_relname_relid(table->target_name,
										  get_namespace_oid(table->target_schema, true));
	if (!table->creates_target && !OidIsValid(table->target))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("the target was dropped"),
				errhint("Create it again and resume the job, or cancel the job."));
	plan_table(replan->job, table, replan->origin, replan->remote);
}

/* A table that cannot be planned fails alone. */
static void
replan_table(Replan replan, const char *why)
{
	JobTable *table = replan.table;
	ErrorData *error;

	control_give_up_table(table, STEP_PLANNING, NULL);
	registry_visit_at_commit();
	if ((error = attempt_call(plan_again, &replan)) == NULL)
	{
		event_insert(
			table->job_id, "table_replanned",
			psprintf("%s is read from the start, as %s", table->source_name, why), NULL);
		return;
	}
	if (fault_kind(error) != FAULT_LASTING && fault_kind(error) != FAULT_BAD_ROW)
		ReThrowError(error);

	/* The error may have left the source's transaction aborted. */
	if (replan.origin != NULL)
		source_recover(replan.origin->source);
	*table = *table_get(table->job_id, table->number);
	table->error = fault_to_json(error_about_table(table, error));
	table_save(table);
	event_insert(table->job_id, "table_failed", error->message,
				 control_describe_error(error));
}

static const char *
replan_reason(const JobTable *table, const RemoteTable *remote,
			  const SourceSnapshot *snapshot)
{
	if (table->step == STEP_PLANNING)
		return "its target or work tables have changed";
	if (remote == NULL || remote->row_security ||
		strcmp(remote->print, table->source_print) != 0)
		return "it was altered or rewritten on the source";
	if (!plan_baseline_holds(table, snapshot))
		return "the source does not continue from the last run";

	/* Which of two rows is the bad one may be different now. */
	if (table->step > STEP_PREPARING && reject_exists_after_reading(table))
		return "rows were set aside after they were read";
	return NULL;
}

static void
renew_table(const Job *job, JobTable *table, Origin *origin, const RemoteTable *remote,
			Jsonb *sequences)
{
	const char *why = replan_reason(table, remote, origin->snapshot);
	bool is_unique;

	if (table->step == STEP_PLANNING && table->error != NULL)
		return;
	if (why != NULL)
		replan_table((Replan){job, table, origin, remote}, why);
	if (table->step == STEP_PLANNING)
		return;

	foreach_ptr (RemoteRelation, relation, remote->relations)
		if (relation->pages > BATCH_GROWTH_PAGES)
			batches_extend(table, relation->oid, relation->pages);

	is_unique = plan_key_is_unique(job, table, origin->source, remote);
	if (table->step < STEP_READING && sequences == NULL &&
		is_unique == table->key_is_unique)
		return;
	batches_reopen(table);
	table->step = Min(table->step, STEP_READING);
	table->source_sequences = sequences;
	table->key_is_unique = is_unique;
	table_save(table);
}

/*
 * What LOCK cannot take, or did not reach because the snapshot shows other
 * partitions, is locked by touching it; so are the materialized views under a
 * view.  Returns whether there was any.
 */
static bool
lock_the_rest(Source *source, const List *tables, const List *remotes)
{
	List *touches = NIL;
	ListCell *table, *remote;

	forboth (table, tables, remote, remotes)
		foreach_ptr (RemoteRelation, relation,
					 lfirst(remote) ? ((RemoteTable *) lfirst(remote))->relations : NIL)
			if (OidIsValid(relation->parent) && relation->readable &&
				remote_has_storage(relation))
				touches = lappend(touches, psprintf("LOCK ONLY %s IN ACCESS SHARE MODE",
													relation->name));
			else if (!OidIsValid(relation->parent) &&
					 (!((JobTable *) lfirst(table))->lockable ||
					  relation->kind == RELKIND_VIEW))
				touches =
					lappend(touches, psprintf("SELECT FROM %s LIMIT 0", relation->name));
	if (touches != NIL)
		source_query(source, names_join(touches, "; "));
	return touches != NIL;
}

/* A table that was rewritten after the snapshot would look empty under it. */
static void
check_current(const Job *job, const List *remotes)
{
	bool is_given = json_get(job->arguments, "snapshot") != NULL;

	foreach_ptr (RemoteTable, remote, remotes)
		if (remote != NULL && !remote->is_current)
			ereport(
				ERROR,
				errcode(is_given ? ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE :
								   ERRCODE_SNAPSHOT_LOST),
				errmsg("%s was rewritten or replaced after the snapshot was taken",
					   remote_root(remote)->name),
				is_given ?
					errhint(
						"Export a new snapshot, and start again with restart => true.") :
					0);
}

static Source *
connect_for_snapshot(const Job *job, Oid server)
{
	const char *given = json_text(job->arguments, "snapshot");
	Source *source = source_find(process_sources(), server);

	if (source != NULL)
		return source; /* it has the slot's snapshot */

	/* Behind a dead link, earlier sessions may still hold locks. */
	source = process_connect(server);
	if (job->epoch > 1 || job->failures > 1)
		sessions_terminate(source, job->id, 0);
	if (given != NULL)
		foreign_check_server_usage(server, "snapshot");
	progress_activity("taking a snapshot of server %s", source->server_name);
	source_begin_given(source, given, LOCK_TIMEOUT_MS);
	return source;
}

static void
open_server(const Job *job, Oid server, const List *tables)
{
	Origin *origin = palloc0(sizeof(Origin));
	List *names = NIL;
	List *lockable = NIL;
	List *remotes, *sequences;

	foreach_ptr (JobTable, table, tables)
	{
		names = lappend(names, table->remote_name);
		if (table->lockable)
			lockable = lappend(lockable, table->remote_name);
	}

	origin->source = connect_for_snapshot(job, server);
	snapshot_lock_tables(origin->source, lockable);
	origin->snapshot = snapshot_export(origin->source);
	remotes = describe_tables(origin->source, names);
	if (lock_the_rest(origin->source, tables, remotes))
		remotes = describe_tables(origin->source, names);
	check_current(job, remotes);
	sequences =
		mode_publishes(job->mode) ? describe_sequences(origin->source, names) : NIL;
	snapshot_save(job->id, server, job->epoch, origin->snapshot);

	for (int i = 0; i < list_length(tables); i++)
		renew_table(job, list_nth(tables, i), origin, list_nth(remotes, i),
					sequences ? list_nth(sequences, i) : NULL);
}

static bool
reads_postgres(const JobTable *table)
{
	return table->transport != TRANSPORT_FDW &&
		   (table->step != STEP_PLANNING || table->error == NULL);
}

/* In a transaction, with no worker running. */
void
epoch_open(Job *job)
{
	Stream *stream = stream_get(job->id);
	List *tables = table_list(job->id);
	char *published = origin_published(tables);
	List *servers = NIL;

	job->epoch++;
	if (stream != NULL)
		follow_open_slot(job, stream, LOCK_TIMEOUT_MS);
	foreach_ptr (JobTable, table, tables)
		if (reads_postgres(table))
			servers = list_append_unique_oid(servers, table->server);
		else if (table->step == STEP_PLANNING && table->error == NULL)
			replan_table((Replan){job, table}, "its target or work tables have changed");

	foreach_oid (server, servers)
	{
		List *own = NIL;

		foreach_ptr (JobTable, table, tables)
			if (table->server == server && reads_postgres(table))
				own = lappend(own, table);
		open_server(job, server, own);
	}

	/* A table without batches has no task whose end would move it on. */
	foreach_ptr (JobTable, table, tables)
		if (table->step == STEP_READING)
			(void) steps_advance(job, table);

	if (job->epoch > 1 && servers != NIL)
		event_insert(
			job->id, "snapshot_lost",
			"the job goes on under a new snapshot of the source",
			"Finished batches are kept if the source shows that they have not changed, and "
			"are read again otherwise.");
	job_set_epoch(job);

	/* The slot would miss the changes of a relation that a new plan has brought in. */
	if (strcmp(published, origin_published(tables)) != 0)
	{
		transaction_next();
		ereport(ERROR, errcode(ERRCODE_SNAPSHOT_LOST),
				errmsg("the tables to be published have changed"));
	}
}

/* A worker that waits for a source that is computing is not hung. */
static void
beat_for_waiting_workers(const List *computing)
{
	LWLockAcquire(shared->lock, LW_SHARED);
	foreach_process (process)
		if (process->role == ROLE_WORKER && process->entry == me->entry &&
			list_member_int(computing,
							(int) pg_atomic_read_u32(&process->progress.source_pid)))
			pg_atomic_fetch_add_u32(&process->progress.beats, 1);
	LWLockRelease(shared->lock);
}

/* Raises an error if a snapshot has gone with its session. */
void
epoch_watch(const Job *job)
{
	foreach_ptr (Source, source, process_sources())
	{
		SourceSnapshot *snapshot = snapshot_get(job->id, source->server, job->epoch);

		beat_for_waiting_workers(sessions_computing(source, job->id));
		if (snapshot_check_flushed(source, snapshot))
			snapshot_save(job->id, source->server, job->epoch, snapshot);
	}
}
