/*
 * protocol.c
 *		Checking a target, at the start and again later, and choosing its protocol.
 */
#include "postgres.h"

#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "commands/extension.h"

#include "compat.h"
#include "plan/options.h"
#include "plan/plan.h"
#include "shard/shard.h"
#include "target/draft.h"
#include "target/sequence.h"
#include "target/work_table.h"
#include "util/sql.h"

static void
check_kind(const JobTable *table)
{
	const char *name = table_target_name(table);
	char kind = get_rel_relkind(table->target);

	if (kind == '\0')
		return; /* dropped, as target_inspect() will say */
	if (table->target == table->source)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("%s would be its own target", name),
				errhint("Say where it goes with \"target\" or \"target_schema\"."));
	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE &&
		kind != RELKIND_FOREIGN_TABLE)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("target %s is not a table", name),
			errhint("Name another with \"target\", or leave it out with \"exclude\"."));
	if (get_rel_persistence(table->target) == RELPERSISTENCE_TEMP)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("target %s is a temporary table", relation_label(table->target)),
				errhint("Workers cannot see it; use an unlogged table."));
	if (IsCatalogRelationOid(table->target) ||
		strcmp(table->target_schema, "bulkload_work") == 0 ||
		getExtensionOfObject(RelationRelationId, table->target) ==
			get_extension_oid("bulkload", false))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot load into system table %s", name),
				errhint("Name another with \"target\" or \"target_schema\"."));
}

static void
check_owner(const JobTable *table)
{
	foreach_oid (relid, target_tree(table->target))
		target_check_owner(relid);
}

void
plan_check_empty(const JobTable *table)
{
	if (target_has_rows(table->target))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("target %s is not empty", table_target_name(table)),
			errhint(
				"Mode copy fills an empty table.  Empty it, or use mode replace, append "
				"or upsert."));
}

void
plan_note_target(JobTable *table, const TargetFacts *facts)
{
	table->target_print = facts->layout_print;
	table->index_print = facts->index_print;
	table->file_print = facts->file_print;
}

/* Is the target of "copy" or "replace" still as planned for, and still the role's? */
TargetFacts *
plan_check_target(const Job *job, const JobTable *table, bool indexes_too)
{
	TargetFacts *facts = target_inspect(table->target);

	if (!mode_publishes(job->mode))
		return facts;
	check_owner(table);

	/* Who renames a table away means to keep its rows. */
	if (!table->creates_target &&
		strcmp(relation_name(table->target), table_target_name(table)) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("target %s was renamed during the load", table_target_name(table)),
				errhint("Give it its name back and resume the job, or cancel the job."));
	if (strcmp(facts->layout_print, table->target_print) != 0 ||
		(table->direct && facts->needs_sql != NULL) ||
		(indexes_too && strcmp(facts->index_print, table->index_print) != 0))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("target %s was altered during the load", table_target_name(table)),
				errhint("Resume the job to load it as it is now."));
	return facts;
}

static const char *
explain(JobTable *table, const char *needs_sql)
{
	table->direct = needs_sql == NULL;
	return table->direct ? "pages are written and swapped in" :
						   psprintf("rows must be inserted, as %s", needs_sql);
}

/* Returns the reason for the choice. */
const char *
plan_protocol(const Job *job, JobTable *table)
{
	const char *live = "this mode changes a live table";
	TargetFacts *facts;

	if (table->creates_target)
	{
		if (job->mode == MODE_DELETE || job->mode == MODE_MERGE)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
					errmsg("target %s does not exist", table_target_name(table)),
					errhint("Name it with \"target\" or \"target_schema\"."));
		draft_check_place(table->target_schema, table->target_name);
		shard_check_new_table(table);
		table->target = InvalidOid;
		if (mode_publishes(job->mode))
			return explain(table, target_schema_needs_sql(
									  get_namespace_oid(table->target_schema, true)));
		table->direct = false;
		return live;
	}

	check_kind(table);
	citus_check_not_shard(table->target);
	facts = target_inspect(table->target);
	plan_note_target(table, facts);
	table->direct = false;
	if (facts->remote != NULL)
	{
		shard_check_max_errors(table->target, options_max_errors(job, table));
		shard_check_table(job, table);
	}
	if (!mode_publishes(job->mode))
		return facts->needs_one_statement ? psprintf("%s, in one statement as %s", live,
													 facts->needs_one_statement) :
											live;

	check_owner(table);
	sequence_check_rights(table->target);
	if (job->mode == MODE_COPY)
		plan_check_empty(table);
	else if (facts->needs_sql != NULL)
		(void) refill_must_truncate(table->target); /* refuses what it cannot do */
	return explain(table, facts->needs_sql);
}
