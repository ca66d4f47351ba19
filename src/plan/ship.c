/*
 * ship.c
 *		Writing a condition out for a PostgreSQL source.
 *
 * Only columns, constants and built-in immutable operators and functions are sent.
 * They mean the same there, and give a role no more than it has through the foreign
 * table.  Each function here returns NULL for anything else.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"

#include "compat.h"
#include "plan/filter.h"
#include "source/foreign.h"
#include "util/names.h"
#include "util/sql.h"

static bool
is_builtin(Oid object)
{
	return object < FirstGenbkiObjectId;
}

static bool
is_safe_function(Oid function)
{
	return is_builtin(function) && func_volatile(function) == PROVOLATILE_IMMUTABLE;
}

static char *
cast(const char *value, Oid type, int32 typmod)
{
	if (value == NULL || !is_builtin(type))
		return NULL;
	return psprintf("%s::%s", value, format_type_with_typemod(type, typmod));
}

static char *
ship_column(const Mapping *mapping, const Var *column)
{
	RemoteColumn *remote = mapping_remote_column(mapping, column->varattno);
	Oid type = getBaseType(column->vartype);

	if (is_builtin(type) ?
			remote->type != type :
			!type_is_enum(type) || remote->type_kind != TYPTYPE_ENUM || remote->is_domain)
		return NULL;
	return remote_quote(remote->name);
}

static char *
ship_constant(const Const *constant)
{
	Oid type = constant->consttype;
	Oid element = OidIsValid(get_element_type(type)) ? get_element_type(type) : type;
	Oid output;
	bool varlena;
	char *literal = "NULL";

	/* Their text depends on the server. */
	if (element == MONEYOID || strncmp(format_type_be(element), "reg", 3) == 0)
		return NULL;
	getTypeOutputInfo(type, &output, &varlena);
	if (!constant->constisnull)
		literal = quote_literal_cstr(OidOutputFunctionCall(output, constant->constvalue));

	/* A label takes its type from the column that it is compared with. */
	return type_is_enum(element) ? literal : cast(literal, type, -1);
}

static char *ship(const Mapping *mapping, Node *node);

/* The operands joined by "separator", and put between the other two. */
static char *
ship_all(const Mapping *mapping, const char *before, const List *operands,
		 const char *separator, const char *after)
{
	List *texts = NIL;

	foreach_ptr (Node, operand, operands)
	{
		char *text = ship(mapping, operand);

		if (text == NULL)
			return NULL;
		texts = lappend(texts, text);
	}
	return psprintf("(%s%s%s)", before, names_join(texts, separator), after);
}

static char *
ship_operator(const Mapping *mapping, Oid opno, const List *operands,
			  const char *quantifier)
{
	char *name = get_opname(opno);

	if (!is_builtin(opno) || !is_safe_function(get_opcode(opno)))
		return NULL;
	if (list_length(operands) == 1)
		return ship_all(mapping, psprintf("%s ", name), operands, "", "");
	return ship_all(mapping, "", operands, psprintf(" %s %s(", name, quantifier), ")");
}

static char *
ship_function(const Mapping *mapping, const FuncExpr *call)
{
	if (!is_safe_function(call->funcid) || call->funcvariadic)
		return NULL;
	return ship_all(mapping, psprintf("%s(", remote_quote(get_func_name(call->funcid))),
					call->args, ", ", ")");
}

static char *
ship_boolean(const Mapping *mapping, const BoolExpr *expression)
{
	return ship_all(mapping, expression->boolop == NOT_EXPR ? "NOT " : "",
					expression->args, expression->boolop == OR_EXPR ? " OR " : " AND ",
					"");
}

static char *
ship_test(const Mapping *mapping, Expr *operand, const char *test)
{
	return ship_all(mapping, "", list_make1(operand), "", psprintf(" IS %s", test));
}

static char *
ship(const Mapping *mapping, Node *node)
{
	static const char *const boolean_tests[] = {
		[IS_TRUE] = "TRUE",		  [IS_NOT_TRUE] = "NOT TRUE",
		[IS_FALSE] = "FALSE",	  [IS_NOT_FALSE] = "NOT FALSE",
		[IS_UNKNOWN] = "UNKNOWN", [IS_NOT_UNKNOWN] = "NOT UNKNOWN"};

	check_stack_depth();
	switch (nodeTag(node))
	{
		case T_Var:
			return ship_column(mapping, (Var *) node);
		case T_Const:
			return ship_constant((Const *) node);
		case T_RelabelType:
			return cast(ship(mapping, (Node *) ((RelabelType *) node)->arg),
						exprType(node), -1);
		case T_OpExpr:
			return ship_operator(mapping, ((OpExpr *) node)->opno,
								 ((OpExpr *) node)->args, "");
		case T_ScalarArrayOpExpr:
			return ship_operator(mapping, ((ScalarArrayOpExpr *) node)->opno,
								 ((ScalarArrayOpExpr *) node)->args,
								 ((ScalarArrayOpExpr *) node)->useOr ? "ANY " : "ALL ");
		case T_DistinctExpr:
			if (!is_builtin(((DistinctExpr *) node)->opno) ||
				contain_mutable_functions(node))
				return NULL;
			return ship_all(mapping, "", ((DistinctExpr *) node)->args,
							" IS DISTINCT FROM ", "");
		case T_FuncExpr:
			return ship_function(mapping, (FuncExpr *) node);
		case T_CoalesceExpr:
			return ship_all(mapping, "COALESCE(", ((CoalesceExpr *) node)->args, ", ",
							")");
		case T_BoolExpr:
			return ship_boolean(mapping, (BoolExpr *) node);
		case T_NullTest:
			return ship_test(mapping, ((NullTest *) node)->arg,
							 ((NullTest *) node)->nulltesttype == IS_NULL ? "NULL" :
																			"NOT NULL");
		case T_BooleanTest:
			return ship_test(mapping, ((BooleanTest *) node)->arg,
							 boolean_tests[((BooleanTest *) node)->booltesttype]);
		default:
			return NULL;
	}
}

char *
ship_expression(const Mapping *mapping, Node *node)
{
	Scope scope = scope_enter_portable();
	char *text = ship(mapping, node);

	scope_leave(scope);
	return text;
}
