/*
 * check.c
 *		Refusing, at the call, what cannot be done exactly on other servers.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "utils/syscache.h"

#include "compat.h"
#include "shard/shard.h"
#include "target/foreign_key.h"
#include "util/json.h"
#include "util/names.h"

void
shard_refuse(Oid target, const char *what, const char *why, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot use %s with target %s", what, relation_name(target)),
			errdetail("%s", why), errhint("%s", hint));
}

static bool
can_log_in(Oid role)
{
	HeapTuple tuple = SearchSysCacheCopy1(AUTHOID, ObjectIdGetDatum(role));

	return HeapTupleIsValid(tuple) && ((Form_pg_authid) GETSTRUCT(tuple))->rolcanlogin;
}

/* For a Citus table.  This is asked again for each batch of changes. */
void
shard_check_followed(Oid target)
{
	if (shard_primary_key(target) == NIL)
		shard_refuse(target, "\"follow\"", "Citus cannot tell equal rows apart.",
					 "Give the target a primary key.");
	if (!can_log_in(target_owner(target)))
		shard_refuse(target, "\"follow\"",
					 "Changes are applied as its owner, who cannot log in to the nodes.",
					 "Give the owner LOGIN, or the target another owner.");
	if (foreign_keys_touching(target_leaves(target)) != NIL)
		shard_refuse(target, "\"follow\"",
					 "Citus would repeat the actions of its foreign keys.",
					 "Add the foreign keys after bulkload_finish().");
}

static void
check_citus(const Job *job, Oid target)
{
	citus_check_coordinator(target);
	if (citus_hash_column(target) != NULL)
		citus_check_role();
	if (json_bool(job->arguments, "follow"))
		shard_check_followed(target);
}

/* Does nothing without a dependant. */
static void
refuse_replace(Oid leaf, const char *dependant)
{
	if (dependant != NULL)
		shard_refuse(
			leaf, "mode replace",
			psprintf("Deleting its rows would act on the rows of %s that refer to it.",
					 dependant),
			"Replace both tables in one job, or use mode upsert.");
}

/* The other server would carry out a key's actions on a table that is not refilled. */
void
shard_check_replaced(const List *tables)
{
	List *leaves = NIL;
	List *foreign = NIL;

	foreach_ptr (JobTable, table, tables)
	{
		if (!OidIsValid(table->target))
			continue;
		if (target_is_in_citus(table->target))
			leaves = list_concat(leaves, target_leaves(table->target));
		foreign = list_concat(foreign, target_foreign_leaves(table->target));
	}
	foreach_ptr (ForeignKey, key, leaves ? foreign_keys_touching(leaves) : NIL)
	{
		List *outside = list_difference_oid(key->referencing, leaves);

		foreach_oid (leaf, outside ? key->referenced : NIL)
			if (list_member_oid(leaves, leaf))
				refuse_replace(leaf, relation_name(linitial_oid(outside)));
	}
	foreach_oid (leaf, foreign)
		if (foreign_target_wrapper(leaf) == WRAPPER_POSTGRES)
			refuse_replace(leaf, postgres_target_dependant(leaf, foreign));
}

void
shard_check_new_table(const JobTable *table)
{
	if (citus_shards_schema(get_namespace_oid(table->target_schema, true)))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot create target %s in a distributed schema",
					   table_target_name(table)),
				errhint("Create the table first."));
}

void
shard_check_max_errors(Oid target, int64 max_errors)
{
	if (max_errors > 0)
		shard_refuse(target, "\"max_errors\"",
					 "Rows that another server refuses cannot be set aside.",
					 "Load into a local table first, and from there into the target.");
}

/* Citus and the wrappers raise their objections in planning, and MariaDB at the start. */
static void
check_text(const Statement *statement, const char *sql)
{
	statement_check_text(statement, sql);
	if (mysql_target_leaves(statement->target) != NIL)
		sql_end(sql_start(sql, NULL, 0));
}

/* For "copy" and "replace". */
static void
check_refilled(const Job *job, const JobTable *table, Oid leaf)
{
	Statement statement = {VERB_INSERT, leaf};

	/* Either mode has to see all rows, so either has to ask. */
	if (shard_has_rows(leaf) && job->mode == MODE_COPY)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("target %s is not empty", table_target_name(table)),
				errhint("Mode copy fills an empty table.  Empty it, or use mode "
						"replace or upsert."));
	check_text(&statement, shard_insert_nothing(leaf));
	if (job->mode == MODE_REPLACE && !target_is_columnar(leaf))
		check_text(&statement, psprintf("DELETE FROM ONLY %s", relation_name(leaf)));
}

/* Citus can manage a foreign table, which then has the limits of both. */
void
shard_check_table(const Job *job, const JobTable *table)
{
	if (target_is_in_citus(table->target))
		check_citus(job, table->target);
	if (target_foreign_leaves(table->target) != NIL)
		foreign_target_check(job, table);
	foreach_oid (leaf, mode_publishes(job->mode) ? target_leaves(table->target) : NIL)
		if (target_is_remote(leaf))
			check_refilled(job, table, leaf);
}

/*
 * Rows like the staged ones.  The target stands in for a stage, being colocated with it.
 * Constants would not do: the planner would fold a join on them away.
 */
static char *
sample_rows(const Statement *statement, const char *placing)
{
	const char *known = placing ? quote_identifier(statement->sharded_by) : "n";
	List *values = NIL;

	for (int i = 0; i < statement->staged->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(statement->staged, i);
		const char *name = NameStr(column->attname);
		const char *value = known;

		if (placing == NULL || strcmp(name, placing) != 0)
			value = psprintf("CASE WHEN %s IS NULL THEN NULL::%s END", known,
							 format_type_be_qualified(getBaseType(column->atttypid)));
		values = lappend(values, psprintf("%s AS %s", value, quote_identifier(name)));
	}
	return psprintf("SELECT %s FROM %s", names_join(values, ", "),
					placing ? relation_name(statement->target) :
							  "pg_catalog.generate_series(1, 2) AS n OFFSET 0");
}

static void
check_citus_statement(const Statement *statement, const char *placing)
{
	Oid target = statement->target;

	if (statement->verb == VERB_MERGE && statement->sharded_by == NULL)
		shard_refuse(target, "mode merge", "Citus merges only into distributed tables.",
					 "Use mode upsert.");
	if (statement->key != NIL && statement->sharded_by != NULL && placing == NULL)
		shard_refuse(target, "this key", "Rows could not be matched shard by shard.",
					 psprintf("Include distribution column \"%s\" in \"key\"; for mode "
							  "merge, it must have the same type in the source.",
							  statement->sharded_by));
	if (statement->verb != VERB_INSERT && target_is_columnar(target))
		shard_refuse(target, "this mode", "The rows of a columnar table cannot change.",
					 "Use mode copy, replace or append.");
}

/* Like statement_check(). */
void
shard_check_statement(Statement *statement)
{
	const char *placing = stage_column(statement->target, statement->staged, statement);
	char *rows, *update;

	statement->sharded_by = citus_hash_column(statement->target);
	if (target_is_in_citus(statement->target))
		check_citus_statement(statement, placing);
	if (target_foreign_leaves(statement->target) != NIL)
		foreign_target_check_key(statement);

	rows = sample_rows(statement, statement->key ? placing : NULL);
	if (statement->verb != VERB_UPSERT)
	{
		check_text(statement, statement_text(statement, rows));
		return;
	}
	if ((update = statement_update_text(statement, rows)) != NULL)
		check_text(statement, update);
	check_text(statement, statement_insert_text(statement, rows));
}
