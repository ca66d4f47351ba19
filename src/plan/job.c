/*
 * job.c
 *		Planning a job: which of the tables asked for it loads, and in what order.
 */
#include "postgres.h"

#include <unistd.h>

#include "catalog/objectaddress.h"
#include "foreign/foreign.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "compat.h"
#include "plan/graph.h"
#include "plan/options.h"
#include "plan/plan.h"
#include "shard/shard.h"
#include "source/foreign.h"
#include "source/sessions.h"
#include "util/json.h"
#include "util/names.h"

/* A worker is worth starting for this much, and a table or partition costs about that. */
#define BYTES_PER_WORKER (INT64CONST(8) * 1024 * 1024)
#define BYTES_PER_TABLE (INT64CONST(1) * 1024 * 1024)

/* Long enough for two quoted names. */
#define REMOTE_KEY_LENGTH (4 * NAMEDATALEN + 24)

/* There is time to grant that until the cut-over, which reads them again. */
static void
point_out_hidden_sequences(Source *source, const List *names)
{
	char *sequences = describe_hidden_sequences(source, names);

	if (sequences != NULL)
		ereport(
			WARNING, errmsg("some sequences on the source cannot be read"),
			errdetail(
				"The target's will move past the loaded values only, and may repeat deleted ones."),
			errhint(
				"Before bulkload_finish(), run on the source: GRANT SELECT ON SEQUENCE %s TO %s;",
				sequences, quote_identifier(PQuser(source->connection))));
}

static void
describe_server(const Job *job, const List *tables, Oid server)
{
	const char *snapshot = json_text(job->arguments, "snapshot");
	Origin *origin = palloc0(sizeof(Origin));
	List *own = NIL;
	List *names = NIL;
	ListCell *table, *remote;

	foreach_ptr (Requested, requested, tables)
		if (requested->table.server == server && plan_reads_postgres(&requested->table))
		{
			own = lappend(own, requested);
			names = lappend(names, requested->table.remote_name);
		}

	if (snapshot != NULL)
		foreign_check_server_usage(server, "snapshot");
	origin->source = source_connect(server, session_name(job->id, "planner", MyProcPid));
	source_begin_given(origin->source, snapshot, 0);
	forboth (table, own, remote, describe_tables(origin->source, names))
	{
		((Requested *) lfirst(table))->origin = origin;
		((Requested *) lfirst(table))->remote = lfirst(remote);
	}
	if (json_bool(job->arguments, "follow"))
		point_out_hidden_sequences(origin->source, names);
}

static void
describe_sources(const Job *job, const List *tables)
{
	const char *snapshot = json_text(job->arguments, "snapshot");
	List *servers = NIL;
	bool through_wrapper = false;

	foreach_ptr (Requested, requested, tables)
		if (plan_reads_postgres(&requested->table))
			servers = list_append_unique_oid(servers, requested->table.server);
		else
			through_wrapper = true;

	if (snapshot != NULL &&
		(snapshot[0] == '\0' || snapshot[strspn(snapshot, "0123456789ABCDEF-")] != '\0'))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value \"%s\" for \"snapshot\"", snapshot),
			errhint("Give just what pg_export_snapshot() has returned on the source."));
	if (snapshot != NULL && (through_wrapper || list_length(servers) > 1))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("\"snapshot\" needs all sources to be on one postgres_fdw server"),
			errhint("Start a job for each server, and do not ask for transport 'fdw'."));
	if (through_wrapper)
		ereport(
			NOTICE, errmsg("this job is consistent per segment only"),
			errdetail("Tables that are read through their wrapper share no snapshot."),
			errhint("Stop writes to the source while it is read."));
	foreach_oid (server, servers)
		describe_server(job, tables, server);
}

static bool
look_up(HTAB *set, Oid server, const char *remote_name, HASHACTION action)
{
	bool found;

	hash_search(set, psprintf("%u %s", server, remote_name), action, &found);
	return found;
}

/*
 * A parent's scan includes its inheritance children, so leave out those that the
 * call names itself, be it to load them or to exclude them.  Returns the partitions
 * that are loaded as part of their parent.
 */
static HTAB *
separate_children(const Request *request)
{
	HASHCTL shape = {.keysize = REMOTE_KEY_LENGTH,
					 .entrysize = REMOTE_KEY_LENGTH,
					 .hcxt = CurrentMemoryContext};
	int flags = HASH_ELEM | HASH_STRINGS | HASH_CONTEXT;
	HTAB *loaded = hash_create("bulkload loaded", 64, &shape, flags);
	HTAB *excluded = hash_create("bulkload excluded", 64, &shape, flags);
	HTAB *partitions = hash_create("bulkload partitions", 64, &shape, flags);

	foreach_ptr (Requested, requested, request->tables)
		look_up(loaded, requested->table.server, requested->table.remote_name,
				HASH_ENTER);
	foreach_oid (relid, request->excluded)
		look_up(excluded, GetForeignTable(relid)->serverid, foreign_remote_name(relid),
				HASH_ENTER);

	foreach_ptr (Requested, requested, request->tables)
	{
		JobTable *table = &requested->table;
		List *without = NIL;

		foreach_ptr (RemoteRelation, child,
					 requested->remote ? requested->remote->relations : NIL)
			if (!OidIsValid(child->parent))
				continue;
			else if (remote_root(requested->remote)->kind == RELKIND_PARTITIONED_TABLE)
				look_up(partitions, table->server, child->name, HASH_ENTER);
			else if (look_up(loaded, table->server, child->name, HASH_FIND) ||
					 look_up(excluded, table->server, child->name, HASH_FIND))
				without = lappend(without, child->name);
		if (without != NIL)
			table->options = json_with_json(
				table->options, "without",
				json_from_datum(PointerGetDatum(strlist_to_textarray(without)),
								TEXTARRAYOID));
	}
	return partitions;
}

/* A pattern passes over what has no rows of its own. */
static List *
tables_to_load(const Request *request)
{
	HTAB *partitions = separate_children(request);
	List *kept = NIL;
	List *views = NIL;

	foreach_ptr (Requested, requested, request->tables)
	{
		const JobTable *table = &requested->table;
		char kind =
			requested->remote ? remote_root(requested->remote)->kind : RELKIND_RELATION;

		if (requested->by_name)
			kept = lappend(kept, requested);
		else if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
			views = lappend(views, table->source_name);
		else if (!look_up(partitions, table->server, table->remote_name, HASH_FIND))
			kept = lappend(kept, requested);
	}

	if (views != NIL)
		ereport(kept ? NOTICE : ERROR, errcode(kept ? 0 : ERRCODE_UNDEFINED_TABLE),
				errmsg("passing over the source's views and foreign tables: %s",
					   names_sample(views)),
				errhint("Name one in full to load it."));
	return kept;
}

static int64
remote_bytes(const Requested *requested)
{
	int64 bytes = 0;

	foreach_ptr (RemoteRelation, relation,
				 requested->remote ? requested->remote->relations : NIL)
		bytes += relation->bytes;
	return bytes;
}

static int
larger_first(const ListCell *left, const ListCell *right)
{
	const JobTable *a = &((const Requested *) lfirst(left))->table;
	const JobTable *b = &((const Requested *) lfirst(right))->table;

	if (a->bytes != b->bytes)
		return a->bytes > b->bytes ? -1 : 1;
	return strcmp(a->source_name, b->source_name);
}

static void
insert_table(const JobTable *table)
{
	int64 holder;

	if (table_insert(table))
		return;
	holder = table_holder(table);
	if (holder == table->job_id)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("two sources have the target %s", table_target_name(table)),
			errhint("Give them other targets in \"per_table\", or load them in turn."));
	plan_report_busy(table, holder);
}

void
plan_report_busy(const JobTable *table, int64 holder)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("target %s belongs to unfinished job " INT64_FORMAT,
				   table_target_name(table), holder),
			errhint("Wait for that job, end it with bulkload_cancel(" INT64_FORMAT
					"), or discard it with restart => true.",
					holder));
}

/* Do any targets overlap, and is there room for their locks? */
static void
check_targets(const Job *job, const List *requests)
{
	List *tables = NIL;
	List *created = NIL;
	List *remotes = NIL;
	int rounds;

	foreach_ptr (Requested, requested, requests)
	{
		tables = lappend(tables, &requested->table);
		remotes = lappend(remotes, requested->remote);
		if (requested->table.creates_target)
			created = lappend(created, &requested->table);
	}
	if (!mode_publishes(job->mode))
	{
		(void) graph_groups(tables, false);
		(void) graph_publishing_order(created, remotes, job->mode);
		return;
	}

	rounds = list_length(graph_publishing_order(tables, remotes, job->mode));
	if (job->mode == MODE_REPLACE)
		shard_check_replaced(tables);
	if (rounds > 1)
		ereport(
			NOTICE,
			errmsg("the tables will be published in %d groups, not all at once", rounds),
			errdetail(
				"The lock table cannot hold them all.  No group breaks a foreign key."),
			errhint("Raise max_locks_per_transaction to publish them together."));
}

static void
name_table(void *table)
{
	if (geterrcode() != ERRCODE_SUCCESSFUL_COMPLETION)
		errcontext("planning the load of %s", ((JobTable *) table)->source_name);
}

/* The server's own errors may not say which of several tables they are about. */
static void
plan_among(const Job *job, JobTable *table, const Requested *requested, int table_count)
{
	ErrorContextCallback callback = {error_context_stack, name_table, table};

	if (table_count > 1)
		error_context_stack = &callback;
	plan_table(job, table, requested->origin, requested->remote);
	error_context_stack = callback.previous;
}

/*
 * Plan and enqueue the tables of a stored job.  Unless "workers" is given, there
 * are as many as the cores, the free slots and the size of the job call for.
 */
void
plan_job(Job *job, Request *request, int workers, int free_workers)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "bulkload plan",
												  ALLOCSET_DEFAULT_SIZES);
	int cores = (int) sysconf(_SC_NPROCESSORS_ONLN);
	int number = 0;
	List *tables;
	int64 effort = 0;

	describe_sources(job, request->tables);
	tables = tables_to_load(request);
	foreach_ptr (Requested, requested, tables)
		requested->table.bytes = remote_bytes(requested);
	list_sort(tables, larger_first);
	job->workers = workers > 0 ? workers : Max(Min(cores, free_workers), 1);

	foreach_ptr (Requested, requested, tables)
	{
		MemoryContext old = MemoryContextSwitchTo(scratch);
		JobTable table;

		requested->table.job_id = job->id;
		requested->table.number = ++number;
		table = requested->table;
		insert_table(&table);
		plan_among(job, &table, requested, list_length(tables));
		effort += table.bytes +
				  BYTES_PER_TABLE *
					  (requested->remote ? list_length(requested->remote->relations) : 1);

		/* Of a view or a wrapper's table with given boundaries, the size is unknown. */
		if (json_get(table.options, "boundaries") != NULL)
			effort += BYTES_PER_WORKER * job->workers;

		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
		CHECK_FOR_INTERRUPTS();
	}
	check_targets(job, tables);

	/* The size of the tables says nothing about how fast they change. */
	if (workers <= 0 && !json_bool(job->arguments, "follow"))
		job->workers = (int) Min(job->workers, effort / BYTES_PER_WORKER + 1);
	job_save(job);
	foreach_ptr (Requested, requested, request->tables)
		if (requested->origin != NULL)
			source_close(requested->origin->source);
}
