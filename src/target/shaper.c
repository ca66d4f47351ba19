/*
 * shaper.c
 *		Turning a source's row into one that the target would accept.
 *
 * That is all that INSERT does to a row before storing it, triggers aside: casts,
 * defaults, routing, generated columns and constraints.  Most loads need none of
 * it, and their tuples pass untouched.
 */
#include "postgres.h"

#include "access/tupconvert.h"
#include "executor/nodeModifyTable.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"

#include "compat.h"
#include "target/inspect.h"
#include "target/router.h"
#include "target/shaper.h"
#include "util/sql.h"

struct Shaper
{
	const RowRecipe *recipe;
	bool same_layout; /* every value is the input's, in the same place */
	bool passes;	  /* and NOT NULL is all there is to check */
	bits8 *not_null;

	EState *estate;
	TupleTableSlot *input;
	TupleTableSlot *output;
	ExprState *filter;
	ExprState **values; /* NULL where "origins" says all */
	int *origins;		/* the input column to copy, or -1 */
	int column;			/* being computed, or -1 */

	Relation target;
	Oid role;
	ResultRelInfo *root;
	Router *router;
};

static int
origin_of(const Expr *value)
{
	while (value != NULL && IsA(value, RelabelType))
		value = ((const RelabelType *) value)->arg;
	return value != NULL && IsA(value, Var) ? ((const Var *) value)->varattno - 1 : -1;
}

static void
prepare_values(Shaper *shaper)
{
	const RowRecipe *recipe = shaper->recipe;
	int count = recipe->output->natts;

	shaper->values = palloc0(sizeof(ExprState *) * count);
	shaper->origins = palloc(sizeof(int) * count);
	shaper->same_layout = recipe->input->natts == count;
	for (int i = 0; i < count; i++)
	{
		Expr *value = recipe->values[i] ? expression_planner(recipe->values[i]) : NULL;

		shaper->origins[i] = origin_of(value);
		if (value != NULL && shaper->origins[i] < 0)
			shaper->values[i] = ExecInitExpr(value, NULL);
		if (shaper->same_layout)
			shaper->same_layout = value ? shaper->origins[i] == i :
										  TupleDescAttr(recipe->input, i)->attisdropped;
	}
	if (recipe->filter != NULL)
		shaper->filter = ExecPrepareQual(list_make1(recipe->filter), shaper->estate);
}

static bool
needs_only_not_null(Relation target)
{
	const TupleConstr *constraints = target->rd_att->constr;

	return target->rd_rel->relkind == RELKIND_RELATION &&
		   !target->rd_rel->relispartition &&
		   (constraints == NULL ||
			(constraints->num_check == 0 && !constraints->has_generated_stored));
}

static void
prepare_target(Shaper *shaper, Relation target)
{
	shaper->root = makeNode(ResultRelInfo);
	InitResultRelInfo(shaper->root, target, 1, NULL, 0);
	shaper->passes &= needs_only_not_null(target);
	for (int i = 0; i < target->rd_att->natts; i++)
		if (TupleDescAttr(target->rd_att, i)->attnotnull)
			shaper->not_null[i / 8] |= 1 << (i % 8);

	if (target->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		shaper->router = router_begin(
			target, target_foreign_leaves(RelationGetRelid(target)), shaper->estate);
}

/*
 * With a target, rows get its layout and checks, and its code runs as its owner.
 * Without, they only follow the recipe.
 */
Shaper *
shaper_begin(const RowRecipe *recipe, Relation target)
{
	Shaper *shaper = palloc0(sizeof(Shaper));
	Scope scope;

	shaper->recipe = recipe;
	shaper->target = target;
	shaper->role = target ? target->rd_rel->relowner : GetUserId();
	shaper->estate = target ? executor_state_for(target) : CreateExecutorState();
	shaper->input =
		ExecInitExtraTupleSlot(shaper->estate, recipe->input, &TTSOpsHeapTuple);
	shaper->output =
		ExecInitExtraTupleSlot(shaper->estate, recipe->output, &TTSOpsVirtual);
	shaper->not_null = palloc0(BITMAPLEN(recipe->output->natts));

	scope = scope_enter(shaper->role);
	prepare_values(shaper);
	shaper->passes = shaper->same_layout && recipe->filter == NULL;
	if (target != NULL)
		prepare_target(shaper, target);
	scope_leave(scope);
	return shaper;
}

/* Is the tuple right as it is, for the target itself?  This cannot fail. */
bool
shaper_can_pass(const Shaper *shaper, HeapTuple tuple)
{
	if (!shaper->passes || HeapTupleNoNulls(tuple))
		return shaper->passes;
	for (int i = 0; i < BITMAPLEN(shaper->recipe->output->natts); i++)
		if (shaper->not_null[i] & ~tuple->t_data->t_bits[i])
			return false;
	return true;
}

/* Might shaping a row write something that a rollback would take back? */
bool
shaper_has_side_effects(const Shaper *shaper)
{
	for (int i = 0; i < shaper->recipe->output->natts; i++)
		if (contain_volatile_functions_not_nextval((Node *) shaper->recipe->values[i]))
			return true;
	return false;
}

/* Have ExecConstraints() pass over NOT VALID checks, which the source may break. */
void
spare_unvalidated_checks(ResultRelInfo *info, EState *estate)
{
	const TupleConstr *constraints = info->ri_RelationDesc->rd_att->constr;
	ExprState **checks;

	if (constraints == NULL || constraints->num_check == 0 ||
		info->ri_CheckConstraintExprs)
		return;
	checks = MemoryContextAllocZero(estate->es_query_cxt,
									sizeof(ExprState *) * constraints->num_check);
	for (int i = 0; i < constraints->num_check; i++)
		if (constraints->check[i].ccvalid)
		{
			MemoryContext old = MemoryContextSwitchTo(estate->es_query_cxt);
			Node *check = stringToNode(constraints->check[i].ccbin);

			checks[i] = ExecPrepareExpr((Expr *) expand_generated_columns_in_expr(
											check, info->ri_RelationDesc, 1),
										estate);
			MemoryContextSwitchTo(old);
		}
	info->ri_CheckConstraintExprs = checks;
}

static void
compute_values(Shaper *shaper, ExprContext *context)
{
	TupleTableSlot *input = shaper->input;
	TupleTableSlot *output = shaper->output;

	ExecClearTuple(output);
	slot_getallattrs(input);
	for (int i = 0; i < output->tts_tupleDescriptor->natts; i++)
	{
		int origin = shaper->origins[i];

		if (shaper->values[i] != NULL)
		{
			shaper->column = i;
			output->tts_values[i] =
				ExecEvalExpr(shaper->values[i], context, &output->tts_isnull[i]);
		}
		else
		{
			output->tts_values[i] = origin < 0 ? (Datum) 0 : input->tts_values[origin];
			output->tts_isnull[i] = origin < 0 || input->tts_isnull[origin];
		}
	}
	shaper->column = -1;
	ExecStoreVirtualTuple(output);
}

/* Find the row's partition, and put the row into that one's layout. */
static ResultRelInfo *
route(Shaper *shaper, TupleTableSlot **slot)
{
	ResultRelInfo *leaf = router_find(shaper->router, *slot);
	TupleConversionMap *map = ExecGetRootToChildMap(leaf, shaper->estate);

	if (map != NULL)
		*slot = execute_attr_map_slot(map->attrMap, *slot, leaf->ri_PartitionTupleSlot);
	return leaf;
}

/* ExecConstraints() would refuse a NULL under a NOT VALID not-null constraint too. */
static bool
breaks_only_unvalidated(ResultRelInfo *info, TupleTableSlot *slot, ExprContext *context)
{
	Relation rel = info->ri_RelationDesc;
	List *virtuals = NIL;
	bool breaks = false;

	for (int i = 0; i < rel->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(rel->rd_att, i);

		if (!slot->tts_isnull[i] || !column->attnotnull)
			continue;
		if (column->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
			virtuals = lappend_int(virtuals, i + 1);
		else if (column_is_never_null(rel, i))
			return false;
		else
			breaks = true;
	}
	if (breaks && virtuals != NIL &&
		ExecRelGenVirtualNotNull(info, slot, context->ecxt_estate, virtuals) != 0)
		return false;

	context->ecxt_scantuple = slot;
	for (int i = 0; breaks && i < rel->rd_att->constr->num_check; i++)
		breaks = ExecCheck(info->ri_CheckConstraintExprs[i], context);
	return breaks;
}

/* Returns whether the row is still the same. */
static bool
conform(Shaper *shaper, TupleTableSlot **slot, Relation *leaf)
{
	ResultRelInfo *info = shaper->router ? route(shaper, slot) : shaper->root;
	const TupleConstr *constraints = info->ri_RelationDesc->rd_att->constr;
	bool generates = constraints != NULL && constraints->has_generated_stored;

	*leaf = info->ri_RelationDesc;
	(*slot)->tts_tableOid = RelationGetRelid(*leaf);
	if (generates)
		ExecComputeStoredGenerated(info, shaper->estate, *slot, CMD_INSERT);
	if (constraints != NULL)
	{
		spare_unvalidated_checks(info, shaper->estate);
		slot_getallattrs(*slot);
		if (!breaks_only_unvalidated(info, *slot, GetPerTupleExprContext(shaper->estate)))
			ExecConstraints(info, *slot, shaper->estate);
	}
	if (shaper->router == NULL && (*leaf)->rd_rel->relispartition)
		ExecPartitionCheck(info, *slot, shaper->estate, true);
	return *slot == shaper->output && !generates;
}

/* After an error: the column that was being computed, or NULL. */
const char *
shaper_failed_column(const Shaper *shaper)
{
	if (shaper->column < 0)
		return NULL;
	return NameStr(TupleDescAttr(shaper->recipe->output, shaper->column)->attname);
}

static HeapTuple
shape(Shaper *shaper, HeapTuple tuple, Relation *leaf)
{
	ExprContext *context = GetPerTupleExprContext(shaper->estate);
	TupleTableSlot *slot = shaper->output;
	bool unchanged = shaper->same_layout;

	context->ecxt_scantuple = ExecStoreHeapTuple(tuple, shaper->input, false);
	if (!ExecQual(shaper->filter, context))
		return NULL;
	compute_values(shaper, context);
	if (shaper->target != NULL && !conform(shaper, &slot, leaf))
		unchanged = false;
	if (unchanged)
		return tuple;
	slot_getallattrs(slot);
	return heap_form_tuple(slot->tts_tupleDescriptor, slot->tts_values, slot->tts_isnull);
}

/*
 * Returns the row to store, good until the next call, or NULL if the filter drops
 * it.  With a target, *leaf is where it belongs.  After an error, the caller may
 * roll back a subtransaction and go on.
 */
HeapTuple
shaper_shape(Shaper *shaper, HeapTuple tuple, Relation *leaf)
{
	MemoryContext old;
	Oid user;
	int security_context;

	ResetPerTupleExprContext(shaper->estate);
	old = MemoryContextSwitchTo(GetPerTupleMemoryContext(shaper->estate));
	GetUserIdAndSecContext(&user, &security_context);
	SetUserIdAndSecContext(shaper->role, security_context | SECURITY_LOCAL_USERID_CHANGE |
											 SECURITY_RESTRICTED_OPERATION);
	shaper->column = -1;

	tuple = shape(shaper, tuple, leaf);

	SetUserIdAndSecContext(user, security_context);
	MemoryContextSwitchTo(old);
	return tuple;
}

void
shaper_end(Shaper *shaper)
{
	ExecResetTupleTable(shaper->estate->es_tupleTable, false);
	if (shaper->router != NULL)
		router_end(shaper->router);
	FreeExecutorState(shaper->estate);
}
