/*
 * convert.c
 *		Expressions that turn a fetched value into a column's type.
 *
 * A source may hold values that break a NOT VALID constraint of their domain, and
 * a copy must keep them.  The server's coercion knows no such exception, so for
 * these domains we test the valid constraints ourselves, and leave it only the
 * values that fail, to raise the error.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "compat.h"
#include "plan/convert.h"

static Node *
put_in_value(Node *node, void *value)
{
	const CoerceToDomainValue *place = (const CoerceToDomainValue *) node;

	if (node == NULL || !IsA(node, CoerceToDomainValue))
		return expression_tree_mutator(node, put_in_value, value);
	return (Node *) makeRelabelType(copyObjectImpl(value), place->typeId, place->typeMod,
									place->collation, COERCE_IMPLICIT_CAST);
}

/* Append a domain's own valid CHECK constraints; returns whether it has others. */
static bool
collect_checks(Oid domain, List **checks)
{
	Relation catalog = table_open(ConstraintRelationId, AccessShareLock);
	bool has_others = false;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_constraint_contypid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(domain));
	scan = systable_beginscan(catalog, ConstraintTypidIndexId, true, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		bool isnull;
		Datum check =
			heap_getattr(tuple, Anum_pg_constraint_conbin, catalog->rd_att, &isnull);

		if (!((Form_pg_constraint) GETSTRUCT(tuple))->convalidated)
			has_others = true;
		else if (!isnull)
			*checks = lappend(*checks, stringToNode(TextDatumGetCString(check)));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return has_others;
}

static Expr *
is_not_null(Oid type)
{
	CoerceToDomainValue *place = makeNode(CoerceToDomainValue);
	NullTest *test = makeNode(NullTest);

	place->typeId = type;
	place->typeMod = -1;
	test->arg = (Expr *) place;
	test->nulltesttype = IS_NOT_NULL;
	return (Expr *) test;
}

/* Likewise, with NOT NULL and with the domains that it is built on. */
static bool
collect_constraints(Oid type, List **checks)
{
	Form_pg_type form =
		(Form_pg_type) GETSTRUCT(SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type)));
	bool has_others;

	if (form->typtype != TYPTYPE_DOMAIN)
		return false;
	has_others = collect_constraints(form->typbasetype, checks);
	if (form->typnotnull)
		*checks = lappend(*checks, is_not_null(form->typbasetype));
	return collect_checks(type, checks) || has_others;
}

static bool
contains_case(Node *node, void *unused)
{
	return node != NULL && (IsA(node, CaseExpr) || IsA(node, CaseTestExpr) ||
							expression_tree_walker(node, contains_case, NULL));
}

/* CASE <the checks hold> WHEN true THEN <the value as it is> ELSE <the coercion> END */
static Node *
coerce_unless(const List *checks, CoerceToDomain *coercion)
{
	BooleanTest *passes = makeNode(BooleanTest);
	CaseTestExpr *outcome = makeNode(CaseTestExpr);
	CaseWhen *when = makeNode(CaseWhen);
	CaseExpr *choice = makeNode(CaseExpr);

	passes->arg = (Expr *) put_in_value((Node *) make_ands_explicit((List *) checks),
										coercion->arg);
	passes->booltesttype = IS_NOT_FALSE;
	outcome->typeId = BOOLOID;
	outcome->typeMod = -1;
	when->expr = (Expr *) outcome;
	when->result =
		(Expr *) makeRelabelType(copyObjectImpl(coercion->arg), coercion->resulttype, -1,
								 coercion->resultcollid, COERCE_IMPLICIT_CAST);
	choice->casetype = coercion->resulttype;
	choice->casecollid = coercion->resultcollid;
	choice->arg = (Expr *) passes;
	choice->args = list_make1(when);
	choice->defresult = (Expr *) coercion;
	return (Node *) choice;
}

/* Rewrite each coercion to a domain that has NOT VALID constraints. */
static Node *
spare_unvalidated(Node *node, void *unused)
{
	CoerceToDomain *coercion;
	List *checks = NIL;

	node = expression_tree_mutator(node, spare_unvalidated, NULL);
	if (node == NULL || !IsA(node, CoerceToDomain))
		return node;
	coercion = (CoerceToDomain *) node;
	if (!collect_constraints(coercion->resulttype, &checks))
		return node;

	/*
	 * An array's element is a CaseTestExpr, which a CASE in a check would take for
	 * its own.
	 */
	if (contains_case((Node *) coercion->arg, NULL) &&
		contains_case((Node *) checks, NULL))
		return node;
	return coerce_unless(checks, coercion);
}

/* An array's input function would check its domain, so read an array of the base type. */
static Oid
type_to_read(Oid type)
{
	Oid element = get_element_type(type);
	List *checks = NIL;
	Oid plain = OidIsValid(element) && collect_constraints(element, &checks) ?
					get_array_type(getBaseType(element)) :
					InvalidOid;

	return OidIsValid(plain) ? plain : type;
}

/* "type" is no domain itself. */
Expr *
convert_through_text(Expr *value, Oid type, Oid collation, bool valid_only)
{
	CoerceViaIO *conversion = makeNode(CoerceViaIO);

	conversion->arg = value;
	conversion->resulttype = valid_only ? type_to_read(type) : type;
	conversion->resultcollid = collation;
	conversion->coerceformat = COERCE_IMPLICIT_CAST;
	conversion->location = -1;
	if (conversion->resulttype != type)
		return convert_value((Expr *) conversion, type, -1, true);
	return (Expr *) conversion;
}

/* By the assignment cast, else through text. */
Expr *
convert_value(Expr *value, Oid type, int32 typmod, bool valid_only)
{
	Node *cast =
		coerce_to_target_type(NULL, (Node *) value, exprType((Node *) value), type,
							  typmod, COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);

	if (cast == NULL)
		return convert_value(convert_through_text(value, getBaseType(type),
												  get_typcollation(type), valid_only),
							 type, typmod, valid_only);
	assign_expr_collations(NULL, cast);
	return (Expr *) (valid_only ? spare_unvalidated(cast, NULL) : cast);
}
