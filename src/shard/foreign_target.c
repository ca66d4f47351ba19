/*
 * foreign_target.c
 *		Making a statement on a foreign table exact, however often it runs.
 */
#include "postgres.h"

#include "access/table.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"

#include "compat.h"
#include "shard/shard.h"
#include "util/json.h"

#define COMMITS_ALONE "A foreign server commits by itself, so a retry could do it twice."

Wrapper
foreign_target_wrapper(Oid leaf)
{
	return foreign_wrapper(GetForeignTable(leaf)->serverid);
}

/* The table's option, or else its server's. */
const char *
foreign_target_option(Oid leaf, const char *name)
{
	ForeignTable *table = GetForeignTable(leaf);
	const char *value = foreign_option(table->options, name);

	return value ? value :
				   foreign_option(GetForeignServer(table->serverid)->options, name);
}

static void
check_leaf(Oid leaf, LoadMode mode)
{
	Relation rel = table_open(leaf, AccessShareLock);
	FdwRoutine *routine = GetFdwRoutineForRelation(rel, false);

	if (foreign_target_wrapper(leaf) == WRAPPER_OTHER)
		shard_refuse(leaf, "this wrapper", "It is not known to write exactly.",
					 "Targets can be on postgres_fdw and mysql_fdw servers.");
	if (routine->IsForeignRelUpdatable && routine->IsForeignRelUpdatable(rel) == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("foreign table %s is not writable", relation_name(leaf)),
				errhint("Set its option \"updatable\"."));
	if (foreign_target_wrapper(leaf) == WRAPPER_MYSQL)
		mysql_target_check(rel);
	else
		postgres_target_check(rel, mode);
	table_close(rel, AccessShareLock);
}

static void
advise_batch_size(const List *leaves)
{
	foreach_oid (leaf, leaves)
	{
		const char *size = foreign_target_option(leaf, "batch_size");

		if (foreign_target_wrapper(leaf) == WRAPPER_POSTGRES &&
			(size == NULL || strcmp(size, "1") == 0))
		{
			ereport(
				NOTICE,
				errmsg("rows go into %s one at a time, as its batch_size is 1",
					   relation_name(leaf)),
				errhint(
					"ALTER SERVER %s OPTIONS (%s batch_size '1000');",
					quote_identifier(
						GetForeignServer(GetForeignTable(leaf)->serverid)->servername),
					size ? "SET" : "ADD"));
			return;
		}
	}
}

void
foreign_target_refuse_repeating(Oid target, const char *mode)
{
	shard_refuse(target, mode, COMMITS_ALONE,
				 "Use mode copy, replace, upsert or delete.");
}

void
foreign_target_check(const Job *job, const JobTable *table)
{
	List *leaves = target_foreign_leaves(table->target);

	if (job->mode == MODE_APPEND || job->mode == MODE_MERGE)
		foreign_target_refuse_repeating(
			table->target, job->mode == MODE_APPEND ? "mode append" : "mode merge");
	if (json_bool(job->arguments, "follow"))
		shard_refuse(table->target, "\"follow\"", COMMITS_ALONE,
					 "Run a job on each server that holds the rows.");
	foreach_oid (leaf, leaves)
		check_leaf(leaf, job->mode);
	if (job->mode != MODE_DELETE)
		advise_batch_size(leaves);
}

/* For "upsert" and "delete". */
void
foreign_target_check_key(const Statement *statement)
{
	if (statement->verb == VERB_UPSERT &&
		!target_is_routed_by(statement->target, statement->key))
		shard_refuse(statement->target, "this key",
					 "A row could not move to another foreign partition.",
					 "Include the partition key's columns in \"key\".");
	mysql_target_check_key(statement);
}

static bool
any_row(Oid work, const char *condition)
{
	return shard_select(psprintf("SELECT FROM %s WHERE %s LIMIT 1", relation_name(work),
								 condition),
						NULL, 0) != NIL;
}

static bool
any_null(Oid work, const char *column)
{
	return any_row(work, psprintf("%s IS NULL", quote_identifier(column)));
}

static void
check_partition_bounds(Oid leaf, Oid work)
{
	Scope scope = scope_enter_portable();
	char *bounds =
		row_text(linitial(sql_select(psprintf(
					 "SELECT pg_get_partition_constraintdef(%u) AS bounds", leaf))),
				 "bounds");

	if (bounds != NULL && any_row(work, psprintf("NOT (%s)", bounds)))
		ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION),
				errmsg("the source has rows that do not belong in partition %s",
					   relation_name(leaf)),
				errhint("Leave them out with \"filter\"."));
	scope_leave(scope);
}

/* SQL checks no constraint of a foreign table, and not even its partition's bounds. */
void
foreign_target_check_upserted(const Portion *portion)
{
	Oid target = portion->statement->target;

	/* Such a row matches nothing, not even itself as an earlier attempt inserted it. */
	foreach_ptr (char, column, portion->statement->staged_key)
		if (any_null(portion->work, column))
			ereport(
				ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("key column \"%s\" is null in the source", column),
				errdetail("A retry would insert that row into a foreign table twice."),
				errhint("Leave such rows out with \"filter\", or choose another "
						"\"key\"."));

	/* MariaDB would put the time, or the next number, in its place. */
	foreach_ptr (FormData_pg_attribute, column,
				 mysql_target_leaves(target) ? shard_attributes(target) : NIL)
		if (column->attnotnull &&
			get_attnum(portion->work, NameStr(column->attname)) > 0 &&
			any_null(portion->work, NameStr(column->attname)))
			ereport(
				ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("column \"%s\" is null in the source", NameStr(column->attname)),
				errhint(
					"Leave such rows out with \"filter\", or mend the source and resume the job."));

	if (get_rel_relkind(target) == RELKIND_FOREIGN_TABLE &&
		get_rel_relispartition(target))
		check_partition_bounds(target, portion->work);
	mysql_target_check_readable(target, shard_columns(portion->work));
}

/*
 * A server may still be committing for an attempt that is dead.  We would not see those
 * rows, and insert them again.  With mysql_fdw that is one row, which has a unique key.
 */
void
foreign_target_settle(Oid target)
{
	foreach_oid (leaf, target_foreign_leaves(target))
		if (foreign_target_wrapper(leaf) == WRAPPER_POSTGRES)
			postgres_target_await_writers(leaf);
}
