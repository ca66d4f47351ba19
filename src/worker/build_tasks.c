/*
 * build_tasks.c
 *		The tasks that create, seal, index and drop a table's work tables.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/builtins.h"
#include "utils/ruleutils.h"

#include "plan/plan.h"
#include "shard/shard.h"
#include "source/definition.h"
#include "source/foreign.h"
#include "target/draft.h"
#include "target/sequence.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/json.h"
#include "util/names.h"
#include "util/sql.h"
#include "worker/control.h"
#include "worker/process.h"
#include "worker/tasks.h"

static BlueprintColumn *
blueprint_column(const JobTable *table, Relation foreign, Form_pg_attribute attribute)
{
	BlueprintColumn *column = palloc0(sizeof(BlueprintColumn));

	column->name = column->remote_name = pstrdup(NameStr(attribute->attname));
	if (table->transport != TRANSPORT_FDW)
		column->remote_name = pstrdup(foreign_remote_column(foreign, attribute->attnum));
	column->type = format_type_with_typemod(attribute->atttypid, attribute->atttypmod);
	if (attribute->attcollation != get_typcollation(attribute->atttypid))
		column->type = psprintf("%s COLLATE %s", column->type,
								generate_collation_name(attribute->attcollation));
	column->not_null = attribute->attnotnull;
	return column;
}

static Blueprint *
make_blueprint(const Job *job, const JobTable *table)
{
	Mapping *mapping = mapping_open(job, table);
	Blueprint *blueprint = palloc0(sizeof(Blueprint));
	BlueprintTable *root = palloc0(sizeof(BlueprintTable));
	Scope scope = scope_enter_portable();

	for (int i = 0; i < mapping->foreign->rd_att->natts; i++)
		if (!TupleDescAttr(mapping->foreign->rd_att, i)->attisdropped)
			blueprint->columns =
				lappend(blueprint->columns,
						blueprint_column(table, mapping->foreign,
										 TupleDescAttr(mapping->foreign->rd_att, i)));
	scope_leave(scope);
	mapping_close(mapping);

	root->name = table->target_name;
	blueprint->tables = list_make1(root);
	if (table->transport == TRANSPORT_FDW)
		blueprint->left_out =
			list_make1("keys, indexes and defaults, which the wrapper does not show");
	else
		definition_fetch(worker_source(table), table->remote_name, blueprint);
	return blueprint;
}

static void
create_draft(const Job *job, JobTable *table, const Task *task)
{
	Blueprint *blueprint = make_blueprint(job, table);
	Oid schema;

	table->target =
		draft_create(blueprint, table->target_schema, table->target_name,
					 psprintf("bulkload_draft_" INT64_FORMAT, task->id), &schema);
	table->foreign_keys = blueprint->foreign_keys;
	table->note = blueprint->left_out ? names_join(blueprint->left_out, ", ") : NULL;
	plan_note_target(table, target_inspect(table->target));
	work_insert(table, schema, InvalidOid, InvalidOid);
	table_save(table);
}

static Oid
create_staging_table(const Job *job, const JobTable *table, const char *name)
{
	Mapping *mapping = mapping_open(job, table);
	RowPlan *plan = rows_plan(mapping);
	Oid relid = work_table_create_staging(plan->recipe.output,
										  mapping->target->rd_rel->reltablespace, name);

	if (target_is_in_citus(table->target))
		shard_prepare(relid, table->target, rows_statement(mapping, plan));
	mapping_close(mapping);
	return relid;
}

/* A transaction for each work table, as a target may have thousands of partitions. */
void
run_prepare(const Job *job, JobTable *table, Task *task)
{
	char *name = psprintf("job" INT64_FORMAT "_%d", job->id, table->number);
	List *leaves;

	progress_activity("preparing %s", table_target_name(table));
	if (!OidIsValid(table->target))
		create_draft(job, table, task);

	leaves = plan_check_target(job, table, false)->leaves;
	if (!mode_publishes(job->mode))
		leaves = list_make1_oid(table->target);
	foreach_oid (leaf, leaves)
	{
		Oid relid;

		if (leaf != linitial_oid(leaves))
		{
			task_check_claim(task);
			transaction_next();
		}
		if (work_for_leaf(job->id, leaf) != NULL)
			continue;
		if (!mode_publishes(job->mode))
			relid = create_staging_table(job, table, name);
		else if (target_is_remote(leaf))
			relid = shard_create_work_table(leaf, psprintf("%s_%u", name, leaf));
		else
			relid = work_table_create_like(leaf, psprintf("%s_%u", name, leaf));
		work_insert(table, relid, leaf, work_table_filenode(relid));
	}
}

/* If all its batches were proved, a work table stays sealed, and keeps its indexes. */
void
run_seal(const Job *job, JobTable *table, Task *task)
{
	Work *work = work_get(task->work_table);
	Relation rel = work_table_open(work->relid, work->filenode, ExclusiveLock);
	char *seal =
		psprintf("%u %s", RelationGetNumberOfBlocks(rel), extent_print(work->relid));
	bool stands = work->seal != NULL && strcmp(work->seal, seal) == 0;

	progress_activity("sealing %s", table_target_name(table));
	work_index_drop_except(rel,
						   stands ? steps_indexes_to_build(job, table, work->leaf) : NIL);
	if (!stands)
	{
		seal_work_table(rel, extent_list_of_work(work->relid));
		shard_seal(work);
		work_set_seal(work->relid, seal);
	}
	table_close(rel, NoLock);
}

void
run_index(const Job *job, JobTable *table, Task *task)
{
	Rejects *rejects = rejects_begin(job, table, -1);
	const char *name = get_rel_name(task->object);
	Work *work = work_get(task->work_table);

	progress_activity("building index %s", name ? name : "");
	work_index_build(work->relid, work->leaf, task->object,
					 extent_list_of_work(work->relid), &rejects->sink);
	rejects_end(rejects);
}

void
run_sequences(const Job *job, JobTable *table, Task *task)
{
	Jsonb *positions;

	progress_activity("finding the highest values in %s", table_target_name(table));
	plan_check_target(job, table, false);
	positions = plan_sequence_positions(table);

	table = table_lock(job->id, table->number);
	table->sequences = positions;
	table_save(table);
}

static void
add_note(JobTable *table, const char *note)
{
	table = table_lock(table->job_id, table->number);
	table->note = table->note ? psprintf("%s, %s", table->note, note) : pstrdup(note);
	table_save(table);
}

static void
analyze_target(void *argument)
{
	Oid target = ((JobTable *) argument)->target;
	List *foreign = target_foreign_leaves(target);

	/* A wrapper would read all its rows back, and tell the other server nothing. */
	foreach_oid (relid, foreign ? list_difference_oid(target_leaves(target), foreign) :
								  list_make1_oid(target))
		sql_command(psprintf("ANALYZE %s", relation_name(relid)));
}

/* The target's name for each remote column. */
static Jsonb *
loaded_columns(const Job *job, const JobTable *table)
{
	Mapping *mapping = mapping_open(job, table);
	Jsonb *names = NULL;

	for (int i = 0; i < mapping->target->rd_att->natts; i++)
		if (mapping->sources[i] != 0)
			names = json_with_text(
				names, foreign_remote_column(mapping->foreign, mapping->sources[i]),
				NameStr(*attnumAttName(mapping->target, i + 1)));
	mapping_close(mapping);
	return names;
}

static bool
has_both_ends(const JobTable *table)
{
	return table != NULL && get_rel_name(table->source) && get_rel_name(table->target);
}

static void
carry_foreign_key(const Job *job, JobTable *table, const char *name)
{
	DraftKey key = {name, json_child(table->foreign_keys, name), table->target};
	JobTable *other = table_sibling(table, json_text(key.clause, "table"));
	char *failure;

	if (has_both_ends(table) && has_both_ends(other))
	{
		key.referenced = other->target;
		key.referencing_names = loaded_columns(job, table);
		key.referenced_names = loaded_columns(job, other);
	}
	if ((failure = draft_add_foreign_key(&key)) != NULL)
		add_note(table, failure);
}

/* The rows are in, and nothing that goes wrong here should say otherwise. */
void
run_finish(const Job *job, JobTable *table, Task *task)
{
	ErrorData *error;
	Work *work;

	progress_activity("analyzing %s", table_target_name(table));
	if ((mode_publishes(job->mode) || table->creates_target) &&
		(error = attempt_call(analyze_target, table)) != NULL)
		add_note(table, psprintf("statistics (%s)", error->message));

	foreach_ptr (char, name, json_keys(table->foreign_keys))
	{
		transaction_next();
		progress_activity("adding foreign key %s", name);
		carry_foreign_key(job, table, name);
	}

	/* Citus lets only one role touch colocated shards in a transaction. */
	if (target_is_in_citus(table->target))
		transaction_next();
	progress_activity("dropping the work tables of %s", table_target_name(table));
	for (int dropped = 0; (work = work_take(table)) != NULL; dropped++)
	{
		control_drop_work(work);

		/* Once the job is complete, we could be ended between Citus's two phases. */
		if (dropped > 0 || target_is_in_citus(table->target))
			transaction_next();
	}
}
