/*
 * follow.c
 *		Planning a table that is to be followed, and refusing what cannot be.
 *
 * A table's "followed" holds the source as the load sees it: its "root" OID, its "leaves"
 * (their names by OID), its "columns" (their type's OID and modifier by name), and
 * whether it "grows" by partitions that are added later.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/stream.h"
#include "compat.h"
#include "plan/plan.h"
#include "plan/split.h"
#include "source/foreign.h"
#include "source/sessions.h"
#include "util/json.h"
#include "util/names.h"

static void
refuse(int sqlstate, const char *why, const char *remedy)
{
	ereport(ERROR, errcode(sqlstate), errmsg("cannot follow: %s", why),
			errhint("%s", remedy));
}

static void
refuse_until(const char *why, const char *statement)
{
	refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, why,
		   psprintf("On the source, run: %s", statement));
}

void
plan_check_follow(Jsonb *arguments, LoadMode mode)
{
	if (!json_bool(arguments, "follow"))
	{
		if (json_get(arguments, "publication") != NULL)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("\"publication\" needs follow => true"),
					errhint("Add that, or leave \"publication\" out."));
		return;
	}
	if (!mode_publishes(mode))
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   psprintf("mode %s does not make the target a copy", mode_names[mode]),
			   "Use mode copy or replace.");
	if (json_get(arguments, "snapshot") != NULL)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   "the changes must begin at a snapshot of the job's own",
			   "Leave \"snapshot\" out.");
}

static void
check_publication(Source *source, const char *name)
{
	List *rows = source_query(
		source, psprintf("SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate"
						 " FROM pg_publication WHERE pubname = %s",
						 quote_literal_cstr(name)));

	if (rows == NIL)
		refuse(ERRCODE_UNDEFINED_OBJECT,
			   psprintf("publication \"%s\" does not exist on the source", name),
			   "Create it there, or leave \"publication\" out.");
	if (!field_is_true(((SourceField *) linitial(rows))[0]))
		refuse_until(
			psprintf("publication \"%s\" leaves out some kinds of change", name),
			psprintf(
				"ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate')",
				quote_identifier(name)));
}

static void
check_server(Source *source, const char *publication)
{
	char **row = source_row(
		source,
		"SELECT pg_is_in_recovery(), current_setting('wal_level') = 'logical',"
		"       rolsuper OR rolreplication OR pg_has_role(oid, (SELECT oid FROM pg_roles"
		"         WHERE rolname = 'rds_replication'), 'MEMBER'),"
		"       has_database_privilege(current_database(), 'CREATE'),"
		"       quote_ident(rolname), quote_ident(current_database()),"
		"       current_setting('max_replication_slots')::int >"
		"         (SELECT count(*) FROM pg_replication_slots WHERE slot_name NOT LIKE 'bulkload%'),"
		"       current_setting('max_wal_senders')::int > 0"
		" FROM pg_roles WHERE rolname = current_user");

	foreign_check_server_usage(source->server, "follow");
	if (field_is_true(row[0]))
		refuse(ERRCODE_FEATURE_NOT_SUPPORTED, "the source is a standby",
			   "Point the server at the primary.");
	if (!field_is_true(row[1]))
		refuse_until("the source's wal_level is too low",
					 "ALTER SYSTEM SET wal_level = logical; then restart it.");
	if (!field_is_true(row[6]) || !field_is_true(row[7]))
		refuse(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
			   "the source has no room for a replication slot",
			   "Raise its max_replication_slots and max_wal_senders, then restart it.");
	if (!field_is_true(row[2]))
		refuse_until(psprintf("role %s may not replicate", row[4]),
					 psprintf("ALTER ROLE %s REPLICATION", row[4]));
	if (publication != NULL)
		check_publication(source, publication);
	else if (!field_is_true(row[3]))
		refuse_until(
			psprintf("role %s may not create a publication", row[4]),
			psprintf(
				"GRANT CREATE ON DATABASE %s TO %s; or name an existing one in \"publication\".",
				row[5], row[4]));
}

/* The job's first table decides its server.  "publication" is the user's, or NULL. */
static void
plan_stream(const Job *job, Source *source, const char *publication)
{
	Stream *stream = stream_get(job->id);
	char *name = psprintf("bulkload_%08x_" INT64_FORMAT, session_tag(), job->id);

	if (stream != NULL && stream->server == source->server)
		return;
	if (stream != NULL)
		refuse(ERRCODE_FEATURE_NOT_SUPPORTED, "the sources are on more than one server",
			   "Start a job for each server.  If they have moved, pass restart => true.");
	check_server(source, publication);
	stream_insert(&(Stream){job->id, source->server, name,
							publication ? pstrdup(publication) : name,
							publication == NULL});
}

/* For each leaf: its name, and what is or is not in order. */
static List *
inspect_leaves(Source *source, const JobTable *table, const char *publication)
{
	return source_query(
		source,
		psprintf(
			"SELECT c.oid::regclass, c.relkind = 'r' AND c.relpersistence = 'p',"
			"       c.relreplident = 'f' OR i.indexrelid IS NOT NULL, pg_has_role(c.relowner, 'USAGE'),"
			"       EXISTS (SELECT FROM pg_publication_tables p"
			"               WHERE p.pubname = %s AND p.schemaname = n.nspname AND p.tablename = c.relname%s),"
			"       (SELECT json_object_agg(attname, true) FROM pg_attribute"
			"        WHERE attrelid = c.oid AND attnum = ANY (i.indkey[0:i.indnkeyatts - 1])),"
			"       (SELECT json_object_agg(attname, true) FROM pg_attribute"
			"        WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped),"
			"       c.relreplident = 'f',"
			"       EXISTS (SELECT FROM pg_index WHERE indrelid = %s AND (indexrelid = i.indexrelid OR"
			"               indexrelid IN (SELECT pg_partition_ancestors(i.indexrelid))))"
			" FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
			" LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indimmediate AND i.indisvalid AND"
			"   CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END"
			" WHERE c.oid = ANY ('{%s}')",
			publication ? quote_literal_cstr(publication) : "NULL",
			source->version < 150000 ?
				"" :
				" AND p.rowfilter IS NULL AND NOT EXISTS (SELECT FROM pg_attribute"
				" WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped"
				" AND attgenerated = '' AND attname <> ALL (p.attnames))",
			json_text(table->followed, "root"),
			names_join(json_keys(json_child(table->followed, "leaves")), ",")));
}

static void
check_identity(const Source *source, const JobTable *table, const SourceField *row)
{
	bool is_full = field_is_true(row[7]);
	bool is_alone = list_length(json_keys(json_child(table->followed, "leaves"))) == 1 &&
					!json_bool(table->followed, "grows");

	/* Once it is published, the source's own updates and deletes would fail. */
	if (!field_is_true(row[2]))
		refuse_until(
			psprintf("%s has no replica identity", row[0]),
			psprintf("ALTER TABLE %s REPLICA IDENTITY FULL; or give it a primary key.",
					 row[0]));
	if (is_full && row[6] != NULL && source->version >= 180000)
		refuse_until(
			psprintf("the replica identity of %s has a generated column", row[0]),
			psprintf(
				"ALTER TABLE %s REPLICA IDENTITY DEFAULT; and give it a primary key.",
				row[0]));

	/* A change would find another partition's row of the same key just as well. */
	if (!is_full && !is_alone && !field_is_true(row[8]))
		refuse_until(psprintf("the key of %s is not unique in all of %s", row[0],
							  table->remote_name),
					 psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", row[0]));
}

/* The stream has no generated columns, and rows are found by their identity. */
static void
check_columns(const Mapping *mapping, const char *leaf, Jsonb *identity, Jsonb *generated)
{
	for (int i = 0; i < mapping->target->rd_att->natts; i++)
	{
		const char *name =
			mapping->sources[i] ?
				foreign_remote_column(mapping->foreign, mapping->sources[i]) :
				NULL;

		if (name == NULL)
			continue;
		if (json_get(generated, name) != NULL &&
			(json_get(identity, name) != NULL || mapping->table->creates_target ||
			 !TupleDescAttr(mapping->target->rd_att, i)->attgenerated))
			refuse(
				ERRCODE_FEATURE_NOT_SUPPORTED,
				psprintf("changes to %s leave out its generated column \"%s\"", leaf,
						 name),
				"Create the target with that column generated too, and keep it out of the replica identity.");
		identity = identity ? json_without(identity, name) : NULL;
	}
	foreach_ptr (char, name, json_keys(identity))
		refuse(ERRCODE_INVALID_COLUMN_REFERENCE,
			   psprintf("column \"%s\" identifies the rows of %s, but is not loaded",
						name, leaf),
			   "Add it to the foreign table and the target.");
}

static Jsonb *
describe_followed(Source *source, const JobTable *table, const RemoteTable *remote)
{
	const RemoteRelation *root = remote_root(remote);
	Options *options = options_parse(table->options);
	Jsonb *leaves = json_parse("{}");
	Jsonb *followed;
	char **row;

	foreach_ptr (RemoteRelation, leaf, leaves_to_read(remote, options))
		leaves = json_with_text(leaves, psprintf("%u", leaf->oid), leaf->name);

	/* A child by inheritance may have columns of its own. */
	row = source_row(
		source,
		psprintf(
			"SELECT coalesce(json_object_agg(attname, type), '{}')"
			" FROM (SELECT DISTINCT attname, atttypid || ' ' || atttypmod AS type"
			"       FROM pg_attribute WHERE attrelid = ANY ('{%s}'::oid[] || %u::oid)"
			"         AND attnum > 0 AND NOT attisdropped) a",
			names_join(json_keys(leaves), ","), root->oid));
	followed = json_with_json(NULL, "columns", json_parse(row[0]));
	followed = json_with_json(followed, "leaves", leaves);
	followed = json_with_text(followed, "root", psprintf("%u", root->oid));
	return json_with_text(followed, "grows",
						  root->kind == RELKIND_PARTITIONED_TABLE &&
								  options->partitions == NIL &&
								  source->version >= 130000 ?
							  "true" :
							  NULL);
}

/* Check a table, and note its "followed".  "source" is NULL for the transport "fdw". */
void
plan_follow(const Job *job, JobTable *table, Source *source, const RemoteTable *remote)
{
	const char *publication = json_text(job->arguments, "publication");
	Mapping *mapping;

	if (source == NULL)
		refuse(
			ERRCODE_FEATURE_NOT_SUPPORTED,
			psprintf("%s is read through its wrapper", table->source_name),
			"Only postgres_fdw sources can be followed, and not with transport 'fdw'.");
	if (json_get(table->options, "max_rows") != NULL)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   "changes may concern rows that max_rows leaves out",
			   "Leave \"max_rows\" out.");

	plan_stream(job, source, publication);
	table->followed = describe_followed(source, table, remote);
	mapping = mapping_open(job, table);
	foreach_ptr (SourceField, row, inspect_leaves(source, table, publication))
	{
		if (!field_is_true(row[1]))
			refuse(ERRCODE_WRONG_OBJECT_TYPE,
				   psprintf("%s is not a logged table", row[0]),
				   "Leave it out with \"exclude\".");
		check_identity(source, table, row);
		if (publication == NULL && !field_is_true(row[3]))
			refuse_until(
				psprintf("only the owner of %s may publish it", row[0]),
				psprintf(
					"CREATE PUBLICATION bulkload FOR TABLE %s; as that owner, and name it in \"publication\".",
					row[0]));
		if (publication != NULL && !field_is_true(row[4]))
			refuse_until(
				psprintf("publication \"%s\" does not have all of %s, under that name",
						 publication, row[0]),
				psprintf(
					"ALTER PUBLICATION %s ADD TABLE %s; with no row filter, column list or publish_via_partition_root.",
					quote_identifier(publication), row[0]));
		check_columns(mapping, row[0], row[5] ? json_parse(row[5]) : NULL,
					  row[6] ? json_parse(row[6]) : NULL);
	}
	mapping_close(mapping);
}
