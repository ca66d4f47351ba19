/*
 * filter.c
 *		The argument "filter": checking it, and deciding where it runs.
 *
 * Passed on as it came, a filter would be arbitrary SQL on the source.  It is
 * parsed here as one expression.  Whatever does not depend on the row is evaluated
 * once, so that now() means the same in every batch, and the result is kept as
 * text that reads the same under any settings.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_oper.h"
#include "parser/parser.h"
#include "utils/ruleutils.h"

#include "compat.h"
#include "plan/filter.h"
#include "util/sql.h"

static void
refuse_filter(const char *text, int sqlstate, const char *problem)
{
	ereport(ERROR, errcode(sqlstate), errmsg("filter \"%s\" %s", text, problem),
			errhint("Give one condition on the foreign table's columns, without WHERE."));
}

static bool
has_subquery(Node *node, void *context)
{
	return node != NULL && (IsA(node, SubLink) ||
							raw_expression_tree_walker(node, has_subquery, context));
}

static bool
has_system_column(Node *node, void *context)
{
	if (node != NULL && IsA(node, Var))
		return ((Var *) node)->varattno <= 0;
	return expression_tree_walker(node, has_system_column, context);
}

/* Show the position of an error in the filter, rather than in the user's call. */
static void
point_into_filter(void *text)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(text);
	}
	errcontext("filter \"%s\"", (char *) text);
}

static Node *
parse_raw(const char *text)
{
	RawStmt *raw = linitial(raw_parser(text, RAW_PARSE_PLPGSQL_EXPR));
	SelectStmt *select = castNode(SelectStmt, raw->stmt);
	SelectStmt *bare = makeNode(SelectStmt);
	ResTarget *item;

	/* That grammar takes the other clauses of a SELECT too, and an alias or a star. */
	bare->targetList = select->targetList;
	if (list_length(select->targetList) != 1 || !equal(select, bare))
		return NULL;
	item = linitial_node(ResTarget, select->targetList);
	if (item->name != NULL || (IsA(item->val, ColumnRef) &&
							   IsA(linitial(((ColumnRef *) item->val)->fields), A_Star)))
		return NULL;
	return item->val;
}

static Node *
parse_filter(Relation foreign, const char *text)
{
	ErrorContextCallback callback = {error_context_stack, point_into_filter,
									 pstrdup(text)};
	ParseState *state = make_parsestate(NULL);
	Node *filter;

	error_context_stack = &callback;
	filter = parse_raw(text);
	error_context_stack = callback.previous;
	if (filter == NULL)
		refuse_filter(text, ERRCODE_SYNTAX_ERROR, "is not a single expression");
	if (has_subquery(filter, NULL))
		refuse_filter(text, ERRCODE_FEATURE_NOT_SUPPORTED, "has a subquery");

	error_context_stack = &callback;
	state->p_sourcetext = text;
	addNSItemToQuery(state,
					 addRangeTableEntryForRelation(state, foreign, AccessShareLock, NULL,
												   false, false),
					 false, true, true);
	filter =
		coerce_to_boolean(state, transformExpr(state, filter, EXPR_KIND_WHERE), "filter");
	assign_expr_collations(state, filter);
	error_context_stack = callback.previous;

	if (contain_volatile_functions_after_planning((Expr *) filter))
		refuse_filter(text, ERRCODE_FEATURE_NOT_SUPPORTED, "calls a volatile function");
	if (has_system_column(filter, NULL))
		refuse_filter(text, ERRCODE_FEATURE_NOT_SUPPORTED,
					  "uses a system column or the whole row");
	return filter;
}

/* Is there anything that a constant could not stand for? */
static bool
needs_context(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, ArrayCoerceExpr))
		return needs_context((Node *) ((ArrayCoerceExpr *) node)->arg, context);
	return IsA(node, Var) || IsA(node, CaseTestExpr) || IsA(node, CollateExpr) ||
		   expression_tree_walker(node, needs_context, context);
}

static Node *fold(Node *node, void *context);

/*
 * Comparing a timestamptz with a date or timestamp depends on TimeZone, and could
 * not be sent.  For a constant, the zone can be applied here.
 */
static Node *
apply_time_zone(OpExpr *comparison)
{
	Node *left = linitial(comparison->args);
	Node *right = llast(comparison->args);
	Node **local = exprType(left) == TIMESTAMPTZOID ? &right : &left;
	Node *cast;

	if (comparison->opno >= FirstGenbkiObjectId || comparison->opresulttype != BOOLOID ||
		(exprType(left) != TIMESTAMPTZOID && exprType(right) != TIMESTAMPTZOID) ||
		(exprType(*local) != DATEOID && exprType(*local) != TIMESTAMPOID) ||
		!IsA(*local, Const))
		return (Node *) comparison;
	cast = coerce_to_specific_type(NULL, *local, TIMESTAMPTZOID, "filter");
	*local = fold(cast, NULL);
	return (Node *) make_op(make_parsestate(NULL),
							SystemFuncName(get_opname(comparison->opno)), left, right,
							NULL, -1);
}

static Node *
fold(Node *node, void *context)
{
	if (node != NULL &&
		(IsA(node, FuncExpr) || IsA(node, OpExpr) || IsA(node, SQLValueFunction) ||
		 IsA(node, CoerceViaIO) || IsA(node, ArrayExpr) || IsA(node, ArrayCoerceExpr) ||
		 IsA(node, RelabelType)) &&
		get_typtype(exprType(node)) != TYPTYPE_PSEUDO && !needs_context(node, NULL))
		return (Node *) evaluate_expr(expression_planner((Expr *) node), exprType(node),
									  exprTypmod(node), exprCollation(node));
	node = expression_tree_mutator(node, fold, context);
	return node != NULL && IsA(node, OpExpr) ? apply_time_zone((OpExpr *) node) : node;
}

static char *
deparse(Relation foreign, Node *filter)
{
	Scope scope = scope_enter_portable();
	char *text = deparse_expression(
		filter,
		deparse_context_for(RelationGetRelationName(foreign), RelationGetRelid(foreign)),
		false, false);

	scope_leave(scope);
	return text;
}

char *
filter_fold(Relation foreign, const char *text)
{
	return deparse(foreign, fold(parse_filter(foreign, text), NULL));
}

Node *
filter_parse_folded(Relation foreign, const char *folded)
{
	Scope scope = scope_enter_portable();
	Node *filter = parse_filter(foreign, folded);

	scope_leave(scope);
	return filter;
}

/* An older source may lack a function, or an enum there a label. */
static char *
if_understood(const JobTable *table, Source *source, char *condition)
{
	Range range = range_of(table->remote_name, condition);

	if (condition == NULL ||
		source_try_row(source, psprintf("SELECT count(*) FROM (%s) AS nothing",
										range_select(&range, "", 0))) == NULL)
		return NULL;
	return condition;
}

/* The condition as the table's reader would send it, or NULL if it cannot. */
static char *
as_sent(const Mapping *mapping, Source *source, Node *condition)
{
	Range range;

	if (mapping->table->transport == TRANSPORT_NATIVE)
		return NULL;
	if (mapping->table->transport != TRANSPORT_FDW)
		return if_understood(mapping->table, source, ship_expression(mapping, condition));
	range = range_of(relation_name(mapping->table->source),
					 deparse(mapping->foreign, condition));
	return fdw_pushes_down(&range) ? unconstify(char *, range.condition) : NULL;
}

/* Returns the part of the table's filter that runs on the source; *local is the rest. */
const char *
filter_place(const Mapping *mapping, Source *source, char **local)
{
	Node *filter =
		fold(filter_parse_folded(mapping->foreign, mapping->table->filter), NULL);
	const char *remote = NULL;
	List *kept = NIL;

	foreach_ptr (Node, condition, make_ands_implicit((Expr *) filter))
	{
		char *sent = as_sent(mapping, source, condition);

		if (sent != NULL)
			remote = condition_and(remote, sent);
		else
			kept = lappend(kept, condition);
	}
	*local = kept ? deparse(mapping->foreign, (Node *) make_ands_explicit(kept)) : NULL;
	return remote;
}
