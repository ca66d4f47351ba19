/*
 * foreign_target.c
 *		Making a statement on a foreign table exact, however often it runs.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "foreign/fdwapi.h"
#include "foreign/foreign.h"

#include "compat.h"
#include "shard/shard.h"
#include "source/connection.h"
#include "util/json.h"
#include "util/progress.h"

#define WRITER_POLL_MS 50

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
check_leaf(Oid leaf)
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
foreign_target_check(const Job *job, const JobTable *table)
{
	const char *why = "A foreign server commits by itself, so a retry could do it twice.";
	List *leaves = shard_foreign_leaves(table->target);

	if (job->mode == MODE_APPEND || job->mode == MODE_MERGE)
		shard_refuse(table->target,
					 job->mode == MODE_APPEND ? "mode append" : "mode merge", why,
					 "Use mode copy, replace, upsert or delete.");
	if (json_bool(job->arguments, "follow"))
		shard_refuse(table->target, "\"follow\"", why,
					 "Run a job on each server that holds the rows.");
	foreach_oid (leaf, leaves)
		check_leaf(leaf);
	if (job->mode != MODE_DELETE)
		advise_batch_size(leaves);
}

/* postgres_fdw names a row by its ctid, which each partition or child has anew. */
static void
check_is_one_heap(Oid leaf)
{
	Source *source = source_connect(GetForeignTable(leaf)->serverid, "bulkload check");
	bool is_plain = field_is_true(source_row(
		source,
		psprintf("SELECT relkind = 'r' AND NOT EXISTS"
				 " (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = c.oid)"
				 " FROM pg_catalog.pg_class c WHERE oid = %s::pg_catalog.regclass",
				 quote_literal_cstr(foreign_remote_name(leaf))))[0]);

	source_close(source);
	if (!is_plain)
		shard_refuse(
			leaf, "this mode",
			"postgres_fdw finds the rows to change only in a plain remote table.",
			"Make a foreign table for each remote partition, or use mode replace.");
}

/* mysql_fdw names a row by its first column, even if that is only part of a key. */
static void
check_key_is_first_column(Oid leaf, const List *key)
{
	if (list_length(key) != 1 || get_attnum(leaf, linitial(key)) != 1)
		shard_refuse(leaf, "this key",
					 "mysql_fdw finds the rows to change by the first column.",
					 "Give that column alone as \"key\", or use mode replace.");
}

/* An update does not move a row out of a foreign partition. */
static void
check_key_decides_partition(const Statement *statement)
{
	foreach_oid (relid, target_tree(statement->target))
	{
		Relation rel = table_open(relid, AccessShareLock);
		Bitmapset *others = NULL;

		for (int attnum = 1; attnum <= rel->rd_att->natts; attnum++)
			others = bms_add_member(others, attnum - FirstLowInvalidHeapAttributeNumber);
		foreach_ptr (char, name, statement->key)
			others = bms_del_member(others, get_attnum(relid, name) -
												FirstLowInvalidHeapAttributeNumber);
		if (has_partition_attrs(rel, others, NULL))
			shard_refuse(statement->target, "this key",
						 "A row could not move to another foreign partition.",
						 "Include the partition key's columns in \"key\".");
		table_close(rel, AccessShareLock);
	}
}

/* For "upsert" and "delete". */
void
foreign_target_check_key(const Statement *statement)
{
	if (statement->verb == VERB_UPSERT)
		check_key_decides_partition(statement);
	foreach_oid (leaf, shard_foreign_leaves(statement->target))
		if (foreign_target_wrapper(leaf) == WRAPPER_MYSQL)
			check_key_is_first_column(leaf, statement->key);
		else
			check_is_one_heap(leaf);
}

/* Wait for the transactions in which our remote role is writing to the table just now. */
static void
await_writers(Oid leaf)
{
	Source *source = source_connect(GetForeignTable(leaf)->serverid, "bulkload check");
	char *sql = psprintf("SELECT array_agg(virtualtransaction)"
						 " FROM pg_locks JOIN pg_stat_activity USING (pid)"
						 " WHERE database = datid AND datname = current_database()"
						 "   AND usename = session_user AND mode = 'RowExclusiveLock'"
						 "   AND relation = %s::regclass",
						 quote_literal_cstr(foreign_remote_name(leaf)));
	char *writers = source_row(source, sql)[0];

	if (writers != NULL)
	{
		progress_activity("waiting for writers of %s", relation_name(leaf));
		sql = psprintf("%s AND virtualtransaction = ANY (%s)", sql,
					   quote_literal_cstr(writers));
		while (source_row(source, sql)[0] != NULL)
			progress_sleep(WRITER_POLL_MS);
	}
	source_close(source);
}

/*
 * A server may still be committing for an attempt that is dead.  We would not see those
 * rows, and insert them again.  With mysql_fdw that is one row, which has a primary key.
 */
void
foreign_target_settle(Oid target)
{
	foreach_oid (leaf, shard_foreign_leaves(target))
		if (foreign_target_wrapper(leaf) == WRAPPER_POSTGRES)
			await_writers(leaf);
}
