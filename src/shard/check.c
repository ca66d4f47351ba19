/*
 * check.c
 *		Refusing, at the call, what cannot be done exactly on other servers.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"

#include "compat.h"
#include "plan/options.h"
#include "shard/shard.h"
#include "target/foreign_key.h"
#include "target/inspect.h"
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
has_primary_key(Oid target)
{
	Relation rel = table_open(target, AccessShareLock);
	bool found = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_PRIMARY_KEY) != NULL;

	table_close(rel, AccessShareLock);
	return found;
}

/* The nodes enforce foreign keys at once, and carry out their actions. */
static void
check_citus(const Job *job, Oid target)
{
	List *leaves = target_leaves(target);
	bool follows = json_bool(job->arguments, "follow");

	if (citus_hash_column(target) != NULL)
	{
		citus_check_role(GetUserId());
		if (mode_publishes(job->mode))
			citus_check_role(target_owner(target));
	}
	if (follows && !has_primary_key(target))
		shard_refuse(target, "\"follow\"", "Citus cannot tell equal rows apart.",
					 "Give the target a primary key.");
	foreach_ptr (ForeignKey, key, foreign_keys_touching(leaves))
	{
		if (follows)
			shard_refuse(
				target, "\"follow\"",
				"Citus would enforce its foreign keys on changes that arrive out of order.",
				"Add the foreign keys after bulkload_finish().");
		foreach_oid (leaf, job->mode == MODE_REPLACE ? key->referenced : NIL)
			if (list_member_oid(leaves, leaf))
				shard_refuse(target, "mode replace",
							 "A foreign key refers to it, which Citus would act on.",
							 "Use mode upsert, or empty the tables and use mode copy.");
	}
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
shard_check_max_errors(const Job *job, const JobTable *table)
{
	if (options_max_errors(job, table) > 0)
		shard_refuse(table->target, "\"max_errors\"",
					 "Rows that another server refuses cannot be set aside.",
					 "Load into a local table first, and from there into the target.");
}

void
shard_check_table(const Job *job, const JobTable *table)
{
	shard_check_max_errors(job, table);
	if (citus_manages(table->target))
		check_citus(job, table->target);
	else
		foreign_target_check(job, table);

	foreach_oid (leaf, job->mode == MODE_COPY ? target_leaves(table->target) : NIL)
		if (shard_is_remote(leaf) && shard_has_rows(leaf))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("target %s is not empty", table_target_name(table)),
				errhint("Mode copy fills an empty table.  Empty it, or use mode replace "
						"or upsert."));
}

/* Rows like the staged ones.  The target stands in for a stage, being colocated with it.
 */
static char *
sample_rows(const Statement *statement, const char *placing)
{
	List *values = NIL;

	for (int i = 0; i < statement->staged->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(statement->staged, i);
		const char *name = NameStr(column->attname);
		const char *value =
			placing && strcmp(name, placing) == 0 ?
				quote_identifier(citus_hash_column(statement->target)) :
				psprintf("NULL::%s",
						 format_type_be_qualified(getBaseType(column->atttypid)));

		values = lappend(values, psprintf("%s AS %s", value, quote_identifier(name)));
	}
	return psprintf("SELECT %s FROM %s", names_join(values, ", "),
					placing ? relation_name(statement->target) :
							  "pg_catalog.generate_series(1, 2) OFFSET 0");
}

/* Like statement_check().  Citus and the wrappers raise their own objections in planning.
 */
void
shard_check_statement(const Statement *statement)
{
	Oid target = statement->target;
	const char *placing = stage_column(target, statement->staged, statement);
	const char *column = citus_hash_column(target);
	char *rows = sample_rows(statement, statement->key ? placing : NULL);
	char *update;

	if (!citus_manages(target))
		foreign_target_check_key(statement);
	else if (statement->verb == VERB_MERGE && column == NULL)
		shard_refuse(target, "mode merge", "Citus merges only into distributed tables.",
					 "Use mode upsert.");
	else if (statement->key != NIL && column != NULL && placing == NULL)
		shard_refuse(
			target, "this key", "Rows could not be matched shard by shard.",
			psprintf("Include distribution column \"%s\" in \"key\"; for mode merge, "
					 "it must have the same type in the source.",
					 column));

	if (statement->verb != VERB_UPSERT)
	{
		statement_check_text(statement, statement_text(statement, rows));
		return;
	}
	if ((update = statement_update_text(statement, rows)) != NULL)
		statement_check_text(statement, update);
	statement_check_text(statement, statement_insert_text(statement, rows));
}
