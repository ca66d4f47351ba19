/*
 * deliver.c
 *		Moving the waiting rows into a target on other servers.
 *
 * A table is taken whole, in one transaction; Citus runs its shards in parallel.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "compat.h"
#include "shard/shard.h"
#include "target/foreign_key.h"
#include "util/names.h"
#include "util/progress.h"

static int64
run(const char *sql)
{
	progress_statement(sql);
	return shard_run(sql, NULL, 0);
}

/* A SELECT of a work table's rows, with the columns of "like" that take values. */
static char *
waiting_rows(Oid work, Oid like, Oid target)
{
	/* mysql_fdw would store a bytea's TOAST pointer, or its compressed form. */
	bool detoasts = mysql_target_leaves(target) != NIL;
	List *values = NIL;

	foreach_ptr (FormData_pg_attribute, column, shard_attributes(like))
	{
		const char *name = quote_identifier(NameStr(column->attname));

		values = lappend(values,
						 detoasts && column->atttypid == BYTEAOID ?
							 psprintf("pg_catalog.byteacat(%s, '') AS %s", name, name) :
							 pstrdup(name));
	}
	return psprintf("SELECT %s FROM %s", names_join(values, ", "),
					relation_name(stage_or_work_table(work)));
}

/* The last look at a work table's rows before any of them is delivered. */
void
shard_seal(const Work *work)
{
	stage_seal(work);
	mysql_target_check_values(work);
}

/* See that earlier attempts are over.  Call it before the transaction uses any target. */
void
shard_settle(Oid target)
{
	citus_settle(target);
	citus_choose_connections(target);
	foreign_target_settle(target);
}

static bool
refers_to_itself(Oid target)
{
	foreach_ptr (ForeignKey, key, foreign_keys_touching(target_leaves(target)))
		if (equal(key->referencing, key->referenced))
			return true;
	return false;
}

/*
 * Updates go first, as new rows may take over their unique values; but last if they may
 * come to refer to new rows.
 */
static void
upsert(const Statement *statement, const char *rows, ApplyCounts *counts)
{
	char *update = statement_update_text(statement, rows);
	bool updates_last = refers_to_itself(statement->target);

	if (update != NULL && !updates_last)
		counts->updated = run(update);
	counts->inserted = run(statement_insert_text(statement, rows));
	if (update != NULL && updates_last)
		counts->updated = run(update);
}

static void
run_statement(void *argument)
{
	Portion *portion = argument;
	Statement statement = *portion->statement;
	char *rows = waiting_rows(portion->work, portion->work, statement.target);

	statement.sharded_by = citus_hash_column(statement.target);
	switch (statement.verb)
	{
		case VERB_INSERT:
			portion->counts.inserted = run(statement_text(&statement, rows));
			break;
		case VERB_UPSERT:
			upsert(&statement, rows, &portion->counts);
			break;
		case VERB_DELETE:
			portion->counts.deleted = run(statement_text(&statement, rows));
			break;
		case VERB_MERGE:
			/* Citus reports only the total. */
			portion->counts.updated = run(statement_text(&statement, rows));
			break;
	}
}

void
shard_apply(Portion *portion)
{
	const Statement *statement = portion->statement;
	Oid waiting = stage_or_work_table(portion->work);
	ErrorData *error;

	/* A foreign partition may be newer than the job. */
	if (statement->verb == VERB_INSERT && target_foreign_leaves(statement->target) != NIL)
		foreign_target_refuse_repeating(statement->target, "mode append");
	if (statement->verb == VERB_UPSERT && target_foreign_leaves(statement->target) != NIL)
		foreign_target_check_upserted(portion);
	if (statement->key != NIL)
		stage_check_colocated(portion->work, statement->target);

	/* Without a stage, the statement copies rows itself, or else only deletes. */
	citus_enlist(target_is_in_citus(waiting) ? waiting : statement->target);
	if ((error = apply_attempt(statement->verb, run_statement, portion)) != NULL)
		ReThrowError(error);
	mysql_target_check_connected(statement->target);
}

/* Remove the rows that meet a condition, or with NULL, all. */
void
shard_clear(Oid leaf, const char *condition)
{
	char *name = relation_name(leaf);
	int level = NewGUCNestLevel();

	citus_enlist(leaf);
	scope_set("row_security", "off");

	/* Deleting does not hold readers up. */
	if (condition != NULL || !target_is_columnar(leaf))
		run(psprintf("DELETE FROM ONLY %s WHERE %s", name,
					 condition ? condition : "true"));
	else
		sql_command(psprintf("TRUNCATE %s", name));
	AtEOXact_GUC(false, level);

	if (condition == NULL && shard_has_rows(leaf))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("%s still has rows after all were deleted", name),
				errhint("Stop other writers, or empty it on its own server; then resume "
						"the job."));
}

/*
 * Could an earlier attempt have left all that the foreign table holds?  Then nothing is
 * lost by starting over.  Text can be compared for any type.  A number may come back with
 * the scale of the remote column.
 */
static bool
holds_only_our_rows(const Work *work)
{
	List *values = NIL;
	char *select;

	foreach_ptr (FormData_pg_attribute, column, shard_attributes(work->leaf))
		values = lappend(
			values,
			psprintf(column->atttypid == NUMERICOID ? "pg_catalog.trim_scale(%s)" : "%s",
					 quote_identifier(NameStr(column->attname))));
	select =
		psprintf("SELECT ROW(%s)::pg_catalog.text COLLATE pg_catalog.\"C\" FROM ONLY",
				 names_join(values, ", "));

	mysql_target_check_readable(work->leaf, shard_columns(work->leaf));
	return shard_select(psprintf("%s %s EXCEPT ALL %s %s LIMIT 1", select,
								 relation_name(work->leaf), select,
								 relation_name(work->relid)),
						NULL, 0) == NIL;
}

/* Fill one leaf for "copy", or for "replace" once that has cleared it. */
void
shard_publish(const Work *work)
{
	if (shard_has_rows(work->leaf))
	{
		if (get_rel_relkind(work->leaf) != RELKIND_FOREIGN_TABLE ||
			!holds_only_our_rows(work))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("%s is no longer empty", relation_name(work->leaf)),
					errhint("Empty it and resume the job, or use mode replace."));
		shard_clear(work->leaf, NULL);
	}
	citus_enlist(work->leaf);
	run(shard_insert_text(work->leaf, waiting_rows(work->relid, work->leaf, work->leaf)));
}
