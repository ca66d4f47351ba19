/*
 * stage.c
 *		The distributed twin of a work table, which holds its rows on the target's nodes.
 *
 * A stage is named after its work table's OID, and lives as long as that.  Each row is
 * tagged with the attempt that wrote it.  Those of a batch that was read again are
 * removed at the end, in one pass.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "utils/ruleutils.h"

#include "catalog/store.h"
#include "compat.h"
#include "shard/shard.h"
#include "target/work_table.h"
#include "util/fault.h"

#define ATTEMPT_BITS 20

static char *
stage_name(Oid work)
{
	return psprintf("job0_%u_stage", work);
}

/* Any fixed name could be that of one of the user's columns. */
static char *
tag_column(Oid work)
{
	return psprintf("tag_%u", work);
}

static Oid
find_stage(Oid work)
{
	return get_relname_relid(stage_name(work), get_namespace_oid(CATALOG_SCHEMA, false));
}

/* The table that has a work table's rows. */
Oid
stage_or_work_table(Oid work)
{
	Oid stage = find_stage(work);

	return OidIsValid(stage) ? stage : work;
}

/*
 * The staged column that says on which shard a row belongs or finds its match, or NULL if
 * there is none.  "statement" is NULL for the modes that publish.
 */
const char *
stage_column(Oid leaf, TupleDesc staged, const Statement *statement)
{
	const char *column = citus_hash_column(leaf);
	const char *name = statement && statement->key ? NULL : column;

	if (column == NULL)
		return NULL;
	for (int i = 0; statement && i < list_length(statement->key); i++)
		if (strcmp(list_nth(statement->key, i), column) == 0)
			name = list_nth(statement->staged_key, i);
	for (int i = 0; name && i < staged->natts; i++)
		if (strcmp(NameStr(TupleDescAttr(staged, i)->attname), name) == 0 &&
			getBaseType(TupleDescAttr(staged, i)->atttypid) ==
				getBaseType(get_atttype(leaf, get_attnum(leaf, column))))
			return name;
	return NULL;
}

/* Citus colocates only columns that are alike, and "merge" stages the source's own. */
static void
match_distribution_column(Oid stage, const char *column, Oid leaf)
{
	Oid type, collation;
	int32 typmod;

	get_atttypetypmodcoll(leaf, get_attnum(leaf, citus_hash_column(leaf)), &type, &typmod,
						  &collation);
	sql_command(psprintf("ALTER TABLE %s ALTER %s TYPE %s%s", relation_name(stage),
						 quote_identifier(column), format_type_with_typemod(type, -1),
						 OidIsValid(collation) ?
							 psprintf(" COLLATE %s", generate_collation_name(collation)) :
							 ""));
}

static void
create_stage(Oid work, TupleDesc desc, Oid leaf, const char *column)
{
	char *name = psprintf(CATALOG_SCHEMA ".%s", stage_name(work));
	const char *role = quote_identifier(GetUserNameFromId(GetUserId(), false));
	Scope scope;

	scope = scope_enter(BOOTSTRAP_SUPERUSERID);
	scope_set("search_path", "pg_catalog, pg_temp");
	scope_set("default_table_access_method", "heap");
	sql_command(psprintf("CREATE TABLE %s (LIKE %s, %s bigint)", name,
						 relation_name(work), tag_column(work)));
	match_distribution_column(find_stage(work), column, leaf);
	work_table_forgo_statistics(find_stage(work), desc);
	shard_select(
		"SELECT create_distributed_table($1::regclass, $2, colocate_with => $3)",
		SQL_ARGS(arg_text(name), arg_text(column), arg_text(relation_name(leaf))));
	sql_command(psprintf("GRANT SELECT, INSERT, DELETE ON %s TO %s", name, role));
	scope_leave(scope);
	hide_from_dumps(RelationRelationId, find_stage(work));
	ForceSyncCommit();
}

/* Give a new work table a stage, if its rows can be placed beside the leaf's. */
void
shard_prepare(Oid work, Oid leaf, const Statement *statement)
{
	Relation rel = table_open(work, AccessShareLock);
	TupleDesc desc = CreateTupleDescCopy(rel->rd_att);
	const char *column = stage_column(leaf, desc, statement);

	table_close(rel, NoLock);
	if (column != NULL)
		create_stage(work, desc, leaf, column);
}

/* For "copy" and "replace".  SQL reads it, and it never takes the leaf's place. */
Oid
shard_create_work_table(Oid leaf, const char *name)
{
	Relation rel = table_open(leaf, AccessShareLock);
	Oid work = work_table_create_staging(rel->rd_att, rel->rd_rel->reltablespace, name);

	table_close(rel, NoLock);
	shard_prepare(work, leaf, NULL);
	return work;
}

/* Matching takes a colocated stage, and the target may have been distributed since. */
void
stage_check_colocated(Oid work, Oid target)
{
	if (citus_hash_column(target) != NULL &&
		!citus_are_colocated(find_stage(work), target))
		ereport(ERROR, errcode(ERRCODE_WORK_TABLE_LOST),
				errmsg("the distribution of %s has changed", relation_name(target)));
}

int64
stage_tag(const Task *task)
{
	return task->id << ATTEMPT_BITS | task->attempt;
}

/* Leave just the rows of the batches' last attempts, and see that none is lost. */
void
stage_seal(const Work *work)
{
	Oid stage = find_stage(work->relid);
	Row *kept, *held;
	char *is_stale;

	if (!OidIsValid(stage))
		return;
	kept = catalog_row(
		"SELECT coalesce(array_agg(task_id << $2::int | attempt), '{}') AS tags,"
		"       sum(row_count)::bigint AS count"
		" FROM bulkload.extent WHERE work_table = $1 AND row_count IS NOT NULL",
		arg_oid(work->relid), arg_int(ATTEMPT_BITS));
	is_stale = psprintf("%s OPERATOR(pg_catalog.<>) ALL ('%s')", tag_column(work->relid),
						row_text(kept, "tags"));

	citus_enlist(stage);
	held = linitial(shard_select(
		psprintf(
			"SELECT pg_catalog.count(*), pg_catalog.count(*) FILTER (WHERE %s) AS stale"
			" FROM %s",
			is_stale, relation_name(stage)),
		NULL, 0));
	if (row_int(held, "count") - row_int(held, "stale") != row_int(kept, "count"))
		ereport(ERROR, errcode(ERRCODE_WORK_TABLE_LOST),
				errmsg("the nodes do not hold all of the " INT64_FORMAT " staged rows",
					   row_int(kept, "count")));
	if (row_int(held, "stale") > 0)
		shard_run(psprintf("DELETE FROM %s WHERE %s", relation_name(stage), is_stale),
				  NULL, 0);
}

/* Citus drops the shards only for a command, and only while all nodes answer. */
void
stage_drop(Oid work)
{
	Oid stage = find_stage(work);
	Scope scope;

	if (!OidIsValid(stage))
		return;
	scope = scope_enter(BOOTSTRAP_SUPERUSERID);
	scope_set("search_path", "pg_catalog, pg_temp");
	citus_require_nodes();
	show_in_dumps(RelationRelationId, stage);
	sql_command(psprintf("DROP TABLE %s CASCADE", relation_name(stage)));
	scope_leave(scope);
	ForceSyncCommit();
}
