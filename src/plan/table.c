/*
 * table.c
 *		Planning one table: checks, protocol, transport, segments.
 *
 * bulkload_start() does this for each table.  The leader does it again for one
 * whose source or target is no longer what the plan was made for.
 */
#include "postgres.h"

#include "catalog/pg_inherits.h"

#include "compat.h"
#include "plan/filter.h"
#include "plan/plan.h"
#include "plan/split.h"
#include "shard/shard.h"
#include "source/foreign.h"
#include "source/mysql.h"
#include "util/json.h"
#include "util/names.h"

bool
plan_reads_postgres(const JobTable *table)
{
	return foreign_wrapper(table->server) == WRAPPER_POSTGRES &&
		   option_choice("transport", transport_names,
						 json_text(table->options, "transport")) != TRANSPORT_FDW;
}

static void
check_remote(const JobTable *table, const RemoteTable *remote)
{
	if (remote == NULL)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("relation %s does not exist on the source", table->remote_name),
			errhint("Import foreign table %s again, or leave it out with \"exclude\".",
					table->source_name));
	if (remote->row_security)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("row-level security would hide rows of %s on the source",
					   table->remote_name),
				errhint("Map to a role with BYPASSRLS."));
}

/* Can the source run a batch?  Only what the catalogs leave in doubt is tried. */
static void
probe_source(const Splitter *splitter, const RowPlan *plan, const List *segments)
{
	const RemoteRelation *root = remote_root(splitter->remote);
	Range range = range_of(root->name, NULL);
	List *columns = NIL;

	if (root->readable && root->kind != RELKIND_MATVIEW && root->kind != RELKIND_VIEW &&
		splitter->split != SPLIT_KEY)
		return;
	if (segments != NIL && ((Segment *) linitial(segments))->batches != NIL)
		range = ((Batch *) linitial(((Segment *) linitial(segments))->batches))->range;
	range = range_restrict(range, splitter->scope);
	for (int i = 0; i < plan->format.desc->natts; i++)
		if (plan->format.columns[i].travel != TRAVEL_NONE)
			columns = lappend(columns, remote_quote(plan->format.columns[i].name));
	source_query(
		splitter->source,
		source_isolate(NULL, range_select(&range, names_join(columns, ", "), 0)));
}

static bool
all_plain_heaps(const Splitter *splitter, bool readable_too)
{
	foreach_ptr (RemoteRelation, leaf, splitter->leaves)
		if (!remote_has_storage(leaf) || !leaf->is_heap ||
			(readable_too && !leaf->readable))
			return false;
	return remote_root(splitter->remote)->readable;
}

/* What the transport "native" would need for this table, or NULL. */
static const char *
native_needs(const Splitter *splitter, Origin *origin)
{
	const Options *options = splitter->options;

	if (!all_plain_heaps(splitter, true))
		return "a plain table, with SELECT on all of it";
	if (options->split == SPLIT_KEY)
		return "a split by pages or partitions";
	if (options->transport == TRANSPORT_AUTO && (options->filter || options->incremental))
		return "to fetch rows that the source can leave out";
	if (!origin->asked_native)
	{
		const char *obstacle = native_obstacle(origin->source);

		origin->native_obstacle =
			obstacle ? MemoryContextStrdup(GetMemoryChunkContext(origin), obstacle) :
					   NULL;
		origin->asked_native = true;
	}
	return origin->native_obstacle;
}

/* Returns the reason for the choice. */
static const char *
choose_transport(JobTable *table, const Splitter *splitter, Origin *origin)
{
	const Options *options = splitter->options;
	bool compresses = strcmp(options->compression, "lz4") == 0 ||
					  strcmp(options->compression, "zstd") == 0;
	const char *needs = "a PostgreSQL source";

	table->transport = origin ? options->transport : TRANSPORT_FDW;
	if (table->transport == options->transport && options->transport > TRANSPORT_NATIVE)
		return "as asked";
	if (origin != NULL)
		needs = native_needs(splitter, origin);

	if (needs != NULL && (options->transport != TRANSPORT_AUTO || compresses))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("transport \"%s\" cannot serve %s: it needs %s",
					   compresses ? "native" : transport_names[options->transport],
					   table->source_name, needs),
				errhint("Leave \"%s\" out to get the fastest way that can.",
						compresses ? "compression" : "transport"));
	if (origin == NULL)
		return "it is read through its own wrapper, with no common snapshot";
	table->transport = needs ? TRANSPORT_BINARY : TRANSPORT_NATIVE;
	return needs ? psprintf("native would need %s", needs) :
				   "stored tuples travel as they are";
}

/* Returns the condition that the source evaluates. */
static const char *
plan_filter(JobTable *table, const Splitter *splitter)
{
	const Mapping *mapping = splitter->mapping;
	const Options *options = splitter->options;
	const char *sent;

	table->local_filter = NULL;
	if (options->filter == NULL)
		return NULL;
	if (table->filter == NULL)
		table->filter = filter_fold(mapping->foreign, options->filter);
	sent = filter_place(mapping, splitter->source, &table->local_filter);
	if (table->local_filter != NULL)
		ereport(
			NOTICE,
			errmsg("filter %s cannot run on the source of %s", table->local_filter,
				   table->source_name),
			errdetail("The rows that it rules out are fetched too, and dropped here."));
	return sent;
}

/* Rows of the source's children go into the parent, where they would show twice. */
static void
check_children(const Job *job, const JobTable *table, const Splitter *splitter)
{
	if (!mode_publishes(job->mode) || !OidIsValid(table->target) ||
		splitter->remote == NULL || list_length(splitter->leaves) < 2 ||
		get_rel_relkind(table->target) != RELKIND_RELATION)
		return;
	foreach_oid (child, find_all_inheritors(table->target, NoLock, NULL))
		if (child != table->target && splitter->options->without == NIL &&
			target_has_rows(child))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s has an inheritance child with rows", table_target_name(table)),
				errhint(
					"Load the children in the same job, or name them in both \"source\" and "
					"\"exclude\"."));
}

static bool
inherits(Oid child, Oid parent)
{
	return list_member_oid(find_all_inheritors(parent, NoLock, NULL), child);
}

/* postgres_fdw reads a parent with its children, so their rows would come twice. */
static void
check_family(const JobTable *table)
{
	if (foreign_wrapper(table->server) != WRAPPER_POSTGRES ||
		!OidIsValid(table->target) ||
		!(has_subclass(table->target) || has_superclass(table->target)))
		return;
	foreach_ptr (JobTable, other, table_list(table->job_id))
		if (other->number < table->number && OidIsValid(other->target) &&
			other->transport == TRANSPORT_FDW &&
			(inherits(other->target, table->target) ||
			 inherits(table->target, other->target)))
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("transport \"fdw\" cannot tell the rows of %s from those of %s",
					   table->source_name, other->source_name),
				errhint(
					"Leave \"transport\" out, or load the parent from a view on it with ONLY, in a job of its own."));
}

static void
check_statement(const Mapping *mapping, const RowPlan *plan, const Splitter *splitter)
{
	if (mode_publishes(mapping->mode))
		return;
	if (!mapping->table->creates_target && shard_is_target(mapping->table->target))
		shard_check_statement(rows_statement(mapping, plan));
	else if (!mapping->table->creates_target)
		statement_check(rows_statement(mapping, plan));
	else if (mapping->mode == MODE_UPSERT && splitter->options->key == NIL &&
			 (splitter->source == NULL ||
			  !describe_has_primary_key(splitter->source, remote_root(splitter->remote))))
		(void) mapping_key(mapping, splitter->options, true);
}

static void
note_source(JobTable *table, const Splitter *splitter)
{
	const RemoteRelation *root = remote_root(splitter->remote);

	table->source_columns = splitter->remote->columns;
	table->source_print = splitter->remote->print;
	table->provable = all_plain_heaps(splitter, false) && splitter->options->max_rows < 0;
	table->lockable = root->readable && root->kind != RELKIND_MATVIEW &&
					  root->kind != RELKIND_FOREIGN_TABLE;
}

/* Workers can share max_rows only if the source can say how many rows each batch has. */
static void
limit_in_one_piece(const JobTable *table, Options *options, Splitter *splitter)
{
	if (options->max_rows < 0 ||
		(table->transport != TRANSPORT_FDW && table->local_filter == NULL))
		return;
	if (table->transport == TRANSPORT_NATIVE)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"transport \"native\" cannot serve \"filter\" together with \"max_rows\""),
			errhint("Leave \"transport\" out."));
	options->split = SPLIT_NONE;
	splitter->reason = "the source cannot count each range's share of \"max_rows\"";
}

/*
 * Check the table, store its plan and queue its tasks.  "origin" and "remote" are
 * NULL for a table that is read through its wrapper.
 */
void
plan_table(const Job *job, JobTable *table, Origin *origin, const RemoteTable *remote)
{
	Options *options = options_parse(table->options);
	Splitter splitter = {.options = options,
						 .reason = "as asked",
						 .workers =
							 options->workers > 0 ? options->workers : job->workers};
	const char *protocol = plan_protocol(job, table);
	Mapping *mapping = mapping_open(job, table);
	const char *transport;
	const char *increment = NULL;
	const char *increment_reason = NULL;
	RowPlan *rows;
	List *segments;

	splitter.mapping = mapping;
	table->baseline_job = 0;
	if (options->partitions != NIL)
		foreign_check_server_usage(table->server, "partitions");
	if (origin != NULL)
	{
		check_remote(table, remote);
		splitter.source = origin->source;
		splitter.remote = remote;
		splitter.leaves = leaves_to_read(remote, options);
		note_source(table, &splitter);
	}

	transport = choose_transport(table, &splitter, origin);
	if (origin != NULL)
		mapping_check_remote(mapping);
	else
	{
		mysql_check_columns(mapping->foreign, table->server);
		check_family(table);
	}
	splitter.filter = plan_filter(table, &splitter);
	rows = rows_plan(mapping);
	check_statement(mapping, rows, &splitter);
	check_children(job, table, &splitter);
	if (options->incremental)
		increment = plan_incremental(job, table, origin, &increment_reason);

	limit_in_one_piece(table, options, &splitter);
	segments = origin ? split_postgres(&splitter) : split_fdw(&splitter);
	if (origin != NULL)
		probe_source(&splitter, rows, segments);
	mapping_close(mapping);

	if (json_bool(job->arguments, "follow"))
		plan_follow(job, table, splitter.source, remote);

	if (origin != NULL)
		splitter.scope = condition_and(splitter.scope, leaves_guard(remote));

	table->step = STEP_PREPARING;
	table->split = splitter.split;
	table->bytes = splitter.bytes;
	table->source_scope = unconstify(
		char *, condition_and(condition_and(splitter.scope, splitter.filter), increment));
	table->reason =
		psprintf("%s: %s. %s: %s. %s: %s.", table->direct ? "direct" : "staged", protocol,
				 transport_names[table->transport], transport, split_names[table->split],
				 splitter.reason);
	if (increment_reason != NULL)
		table->reason = psprintf("%s incremental: %s.", table->reason, increment_reason);
	table_save(table);

	task_add(table, TASK_PREPARE, InvalidOid, InvalidOid, 0);
	foreach_ptr (Segment, segment, segments)
		segment_insert(table, segment);
}

/*
 * Does a unique index on the source rule out a repeated key, so that looking for
 * one can be spared?  Conversion, a looser collation or NULLS NOT DISTINCT could make
 * two keys one.
 */
bool
plan_key_is_unique(const Job *job, const JobTable *table, Source *source,
				   const RemoteTable *remote)
{
	Mapping *mapping;
	List *columns = NIL;
	ListCell *cell;

	if ((job->mode != MODE_UPSERT && job->mode != MODE_MERGE) ||
		!OidIsValid(table->target) ||
		(remote_root(remote)->kind != RELKIND_PARTITIONED_TABLE &&
		 list_length(remote->relations) > 1))
		return false;

	mapping = mapping_open(job, table);
	foreach (cell, mapping_key(mapping, options_parse(table->options), false))
	{
		Form_pg_attribute column =
			TupleDescAttr(mapping->target->rd_att, lfirst_int(cell) - 1);
		RemoteColumn *origin =
			mapping_remote_column(mapping, mapping->sources[lfirst_int(cell) - 1]);

		if (column->attnotnull && origin->type < FirstGenbkiObjectId &&
			origin->type == column->atttypid && origin->typmod == column->atttypmod &&
			(!OidIsValid(column->attcollation) ||
			 get_collation_isdeterministic(column->attcollation)))
			columns = lappend(columns, origin->name);
	}
	mapping_close(mapping);
	return columns != NIL && describe_is_unique(source, remote_root(remote), columns);
}
