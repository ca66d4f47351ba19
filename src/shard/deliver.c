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
#include "util/names.h"
#include "util/progress.h"

static int64
run(const char *sql)
{
	progress_statement(sql);
	return shard_run(sql, NULL, 0);
}

static char *
select_rows(const List *columns, Oid relid)
{
	return psprintf("SELECT %s FROM %s", names_join(columns, ", "), relation_name(relid));
}

/* Such a row matches nothing, not even itself as an earlier attempt inserted it. */
static void
refuse_null_keys(const Portion *portion)
{
	foreach_ptr (char, column, portion->statement->staged_key)
		if (sql_select(psprintf("SELECT FROM %s WHERE %s IS NULL LIMIT 1",
								relation_name(portion->work), quote_identifier(column))))
			ereport(
				ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("key column \"%s\" is null in the source", column),
				errdetail("A retry would insert that row into a foreign table twice."),
				errhint(
					"Leave such rows out with \"filter\", or choose another \"key\"."));
}

/* See that earlier attempts are over.  Call it before the transaction uses any target. */
void
shard_settle(Oid target)
{
	citus_settle(target);
	foreign_target_settle(target);
}

void
shard_apply(Portion *portion)
{
	const Statement *statement = portion->statement;
	char *rows =
		select_rows(shard_columns(portion->work), stage_or_work_table(portion->work));
	ApplyCounts *counts = &portion->counts;
	char *update;

	citus_enlist(statement->target);
	switch (statement->verb)
	{
		case VERB_INSERT:
			counts->inserted = run(statement_text(statement, rows));
			break;
		case VERB_UPSERT:
			if (shard_foreign_leaves(statement->target) != NIL)
				refuse_null_keys(portion);
			if ((update = statement_update_text(statement, rows)) != NULL)
				counts->updated = run(update);
			counts->inserted = run(statement_insert_text(statement, rows));
			break;
		case VERB_DELETE:
			counts->deleted = run(statement_text(statement, rows));
			break;
		case VERB_MERGE:
			/* Citus reports only the total. */
			counts->updated = run(statement_text(statement, rows));
			break;
	}
}

/* Remove the rows that meet a condition, or with NULL, all.  Readers are not held up. */
void
shard_clear(Oid leaf, const char *condition)
{
	int level = NewGUCNestLevel();

	citus_enlist(leaf);
	scope_set("row_security", "off");
	run(psprintf("DELETE FROM %s WHERE %s", relation_name(leaf),
				 condition ? condition : "true"));
	AtEOXact_GUC(false, level);
}

/*
 * Could an earlier attempt have left all that the foreign table holds?  Then nothing is
 * lost by starting over.  Text can be compared for any type.
 */
static bool
holds_only_our_rows(const Work *work, const List *columns)
{
	List *text = list_make1(psprintf("ROW(%s)::pg_catalog.text COLLATE pg_catalog.\"C\"",
									 names_join(columns, ", ")));

	return shard_select(psprintf("%s EXCEPT ALL %s LIMIT 1",
								 select_rows(text, work->leaf),
								 select_rows(text, work->relid)),
						NULL, 0) == NIL;
}

/* Fill one leaf for "copy" or "replace". */
void
shard_publish(const Work *work, LoadMode mode)
{
	List *columns = shard_columns(work->leaf);

	if (mode == MODE_REPLACE || shard_has_rows(work->leaf))
	{
		if (mode == MODE_COPY &&
			(citus_manages(work->leaf) || !holds_only_our_rows(work, columns)))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("%s is no longer empty", relation_name(work->leaf)),
					errhint("Empty it and resume the job, or use mode replace."));
		shard_clear(work->leaf, NULL);
	}
	citus_enlist(work->leaf);
	run(psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE %s",
				 relation_name(work->leaf), names_join(columns, ", "),
				 select_rows(columns, stage_or_work_table(work->relid))));
}
