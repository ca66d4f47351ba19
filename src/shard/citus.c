/*
 * citus.c
 *		What Citus says about a table, and keeping its commits in step with ours.
 *
 * Citus is reached through SQL alone, and need not be installed.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "commands/extension.h"
#include "utils/guc.h"

#include "catalog/store.h"
#include "compat.h"
#include "shard/shard.h"
#include "target/foreign_key.h"
#include "util/fault.h"

static bool
is_installed(void)
{
	return OidIsValid(get_extension_oid("citus", true));
}

/* Does a table become a Citus table just by being put in this schema? */
bool
citus_shards_schema(Oid schema)
{
	return is_installed() && catalog_row("SELECT FROM pg_dist_schema WHERE schemaid = $1",
										 arg_oid(schema)) != NULL;
}

bool
citus_serves_job(int64 job_id)
{
	return is_installed() &&
		   catalog_row("SELECT FROM bulkload.job_table"
					   " JOIN pg_dist_partition ON logicalrelid::oid = target::oid"
					   " WHERE job_id = $1 LIMIT 1",
					   arg_int(job_id)) != NULL;
}

/* The column by whose hash the table is distributed, or NULL. */
char *
citus_hash_column(Oid relid)
{
	Row *row = NULL;

	if (is_installed())
		row = catalog_row("SELECT column_to_column_name(logicalrelid, partkey) AS name"
						  " FROM pg_dist_partition"
						  " WHERE logicalrelid::oid = $1 AND partmethod = 'h'",
						  arg_oid(relid));
	return row ? row_text(row, "name") : NULL;
}

bool
citus_are_colocated(Oid one, Oid other)
{
	return catalog_row("SELECT FROM pg_dist_partition a"
					   " JOIN pg_dist_partition b USING (colocationid)"
					   " WHERE a.logicalrelid::oid = $1 AND b.logicalrelid::oid = $2",
					   arg_oid(one), arg_oid(other)) != NULL;
}

/* A shard takes any row, but queries find only those that hash to it. */
void
citus_check_not_shard(Oid target)
{
	if (is_installed() &&
		catalog_row("SELECT WHERE relation_is_a_known_shard($1)", arg_oid(target)))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("target %s is a shard of a Citus table", relation_name(target)),
				errhint("Load that table itself, on the coordinator."));
}

void
citus_check_coordinator(Oid target)
{
	if (catalog_run("SELECT FROM pg_dist_local_group WHERE groupid = 0", NULL, 0) == NIL)
		shard_refuse(target, "this node", "It is a worker of Citus.",
					 "Start the job on the coordinator.");
}

/* Citus does not repeat a GRANT on an extension's schema, where the stages are. */
void
citus_check_role(void)
{
	char *name = GetUserNameFromId(GetUserId(), false);

	if (!superuser() &&
		catalog_row("SELECT FROM run_command_on_workers(format("
					"   'SELECT has_schema_privilege(%L, ''bulkload'', ''USAGE'')', $1))"
					" WHERE success AND result = 'f'",
					arg_text(name)) != NULL)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("role \"%s\" may not use schema bulkload on the nodes of Citus", name),
			errhint(
				"SELECT run_command_on_workers('GRANT USAGE ON SCHEMA bulkload TO %s');",
				quote_identifier(name)));
}

void
citus_require_nodes(void)
{
	List *rows =
		shard_select("SELECT format('%s:%s', nodename, nodeport) AS node"
					 " FROM run_command_on_workers('SELECT 1') WHERE NOT success",
					 NULL, 0);

	if (rows != NIL)
		ereport(
			ERROR, errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			errmsg("Citus node %s does not answer", row_text(linitial(rows), "node")));
}

static void
recover_nodes(void *argument)
{
	Scope scope = scope_enter(BOOTSTRAP_SUPERUSERID);

	scope_set("search_path", "pg_catalog, pg_temp");
	citus_require_nodes();
	shard_select("SELECT recover_prepared_transactions()", NULL, 0);
	citus_require_nodes();
	scope_leave(scope);
}

/*
 * After a crash, what we have committed may still be only prepared on a node, where it is
 * invisible and holds locks.  Recovery passes over a node that is down without an error,
 * and takes a lock, which the rollback gives back.
 */
void
citus_settle(Oid target)
{
	ErrorData *error;

	if (target_is_in_citus(target) &&
		(error = attempt_dry_run(recover_nodes, NULL)) != NULL)
		ReThrowError(error);
}

/* Have the nodes write values as text as we do, until our subtransaction rolls back. */
void
citus_share_formats(void)
{
	static const char *const names[] = {"TimeZone",		 "DateStyle",
										"IntervalStyle", "extra_float_digits",
										"bytea_output",	 "lc_monetary"};

	if (!is_installed())
		return;
	scope_set("citus.propagate_set_commands", "local");
	for (int i = 0; i < lengthof(names); i++)
		sql_command(
			psprintf("SET LOCAL %s = %s", names[i],
					 quote_literal_cstr(GetConfigOption(names[i], false, false))));
}

static bool
any_undistributed(const List *leaves)
{
	foreach_oid (leaf, leaves)
		if (citus_hash_column(leaf) == NULL)
			return true;
	return false;
}

/*
 * A foreign key to a reference table ties together shards that Citus would reach over
 * different connections.  It has to be told before the transaction uses any of them.
 */
void
citus_choose_connections(Oid target)
{
	if (!target_is_in_citus(target))
		return;
	foreach_ptr (ForeignKey, key, foreign_keys_touching(target_leaves(target)))
		if (any_undistributed(key->referenced))
			set_config_option("citus.multi_shard_modify_mode", "sequential", PGC_USERSET,
							  PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

/*
 * Make all that this transaction goes on to do on the nodes atomic with its own commit.
 * Citus would commit a statement on a single shard by itself, unless the transaction has
 * copied rows through the coordinator; no rows will do.  And the nodes must not be told
 * to commit before our commit is on disk.
 *
 * Any Citus table serves into which the current role may insert.  Another role would use
 * other connections, and its locks on a replicated table would block ours.
 */
void
citus_enlist(Oid relid)
{
	if (!target_is_in_citus(relid))
		return;
	if (pg_class_aclcheck(relid, GetUserId(), ACL_INSERT) == ACLCHECK_OK)
		shard_run(shard_insert_nothing(relid), NULL, 0);
	ForceSyncCommit();
}
