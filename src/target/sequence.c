/*
 * sequence.c
 *		Moving the sequences that feed a target past its loaded values.
 *
 * A sequence only ever moves forward, as other tables may draw from it too.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_sequence.h"
#include "nodes/nodeFuncs.h"
#include "rewrite/rewriteHandler.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "compat.h"
#include "target/inspect.h"
#include "target/sequence.h"
#include "util/fault.h"
#include "util/names.h"
#include "util/sql.h"

/* Dumps of old databases have nextval('name'::text), which looks it up at each call. */
static Oid
named_sequence(const Node *argument)
{
	const FuncExpr *cast = (const FuncExpr *) argument;
	bool by_name = IsA(argument, FuncExpr) && cast->funcid == F_REGCLASS;
	const Const *value = by_name ? linitial(cast->args) : (const Const *) argument;

	if (!IsA(value, Const) || value->constisnull)
		return InvalidOid;
	if (!by_name)
		return DatumGetObjectId(value->constvalue);
	return RangeVarGetRelid(makeRangeVarFromNameList(textToQualifiedNameList(
								DatumGetTextPP(value->constvalue))),
							NoLock, true);
}

/* The sequence whose next value this is, casts aside. */
static Oid
drawn_sequence(const Node *node)
{
	const FuncExpr *call = (const FuncExpr *) node;

	if (IsA(node, NextValueExpr))
		return ((const NextValueExpr *) node)->seqid;
	if (IsA(node, CoerceToDomain))
		return drawn_sequence((Node *) ((const CoerceToDomain *) node)->arg);
	if (!IsA(node, FuncExpr))
		return InvalidOid;
	if (call->funcid == F_NEXTVAL)
		return named_sequence(linitial(call->args));
	if (call->funcformat == COERCE_EXPLICIT_CAST ||
		call->funcformat == COERCE_IMPLICIT_CAST)
		return drawn_sequence(linitial(call->args));
	return InvalidOid;
}

static bool
find_drawn_sequence(Node *node, void *found)
{
	if (node == NULL)
		return false;
	*(Oid *) found = drawn_sequence(node);
	return OidIsValid(*(Oid *) found) ||
		   expression_tree_walker(node, find_drawn_sequence, found);
}

/* A sequence that a column owns, which a trigger or the application may draw from. */
static Oid
owned_sequence(Oid target, int attnum)
{
	Relation catalog = table_open(DependRelationId, AccessShareLock);
	ScanKeyData keys[3];
	SysScanDesc scan;
	HeapTuple tuple;
	Oid found = InvalidOid;

	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(target));
	ScanKeyInit(&keys[2], Anum_pg_depend_refobjsubid, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(attnum));
	scan = systable_beginscan(catalog, DependReferenceIndexId, true, NULL, 3, keys);
	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_depend dependency = (Form_pg_depend) GETSTRUCT(tuple);

		if (dependency->classid == RelationRelationId &&
			get_rel_relkind(dependency->objid) == RELKIND_SEQUENCE)
			found = dependency->objid;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

static bool
is_number(Oid type)
{
	type = getBaseType(type);
	return type == INT2OID || type == INT4OID || type == INT8OID || type == NUMERICOID;
}

static bool
is_among(const Feed *feed, const List *feeds)
{
	foreach_ptr (Feed, other, feeds)
		if (other->sequence == feed->sequence && strcmp(other->column, feed->column) == 0)
			return true;
	return false;
}

/* The Feeds of one table's columns, but for those that it has from the root. */
static List *
own_feeds(Oid target, const List *inherited)
{
	Relation rel = table_open(target, AccessShareLock);
	List *feeds = NIL;

	for (int i = 0; i < rel->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(rel->rd_att, i);
		Feed *feed = palloc0(sizeof(Feed));
		Node *value;

		if (column->attisdropped || column->attgenerated)
			continue;
		value = build_column_default(rel, i + 1);
		feed->column = pstrdup(NameStr(column->attname));
		feed->table = target;
		feed->key = psprintf("%u %s", target, feed->column);
		feed->is_plain = is_number(column->atttypid);
		if (find_drawn_sequence(value, &feed->sequence))
			feed->is_plain &= OidIsValid(drawn_sequence(value));
		else if (feed->is_plain)
			feed->sequence = owned_sequence(target, i + 1);
		if (get_rel_relkind(feed->sequence) == RELKIND_SEQUENCE &&
			!is_among(feed, inherited))
			feeds = lappend(feeds, feed);
	}
	table_close(rel, AccessShareLock);
	return feeds;
}

/* The Feeds of a target and of its partitions. */
List *
sequence_feeds(Oid target)
{
	List *inherited = own_feeds(target, NIL);
	List *feeds = list_copy(inherited);

	foreach_oid (partition, list_delete_first(target_tree(target)))
		feeds = list_concat(feeds, own_feeds(partition, inherited));
	return feeds;
}

void
sequence_check_rights(Oid target)
{
	foreach_ptr (Feed, feed, sequence_feeds(target))
		if (pg_class_aclcheck(feed->sequence, GetUserId(), ACL_UPDATE) != ACLCHECK_OK)
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("permission denied for sequence %s",
						   relation_label(feed->sequence)),
					errhint("Moving it past the loaded values needs UPDATE on it."));
}

static Form_pg_sequence
sequence_parameters(Oid sequence)
{
	HeapTuple tuple = SearchSysCacheCopy1(SEQRELID, ObjectIdGetDatum(sequence));

	return HeapTupleIsValid(tuple) ? (Form_pg_sequence) GETSTRUCT(tuple) : NULL;
}

typedef struct Question
{
	const char *sql;
	Oid role;
	Row *answer;
} Question;

static void
ask(void *argument)
{
	Question *question = argument;
	Scope scope;

	question->answer = linitial(
		sql_rows(sql_begin_privileged(question->sql, question->role, &scope), 1));
	scope_leave(scope);
}

/* Its locks are given back, as there may be thousands of such queries. */
static Row *
query_one_row(const char *sql, Oid role)
{
	Question question = {sql, role};
	ErrorData *error = attempt_dry_run(ask, &question);

	if (error != NULL)
		ReThrowError(error);
	return question.answer;
}

/*
 * The furthest of the loaded values and the source's own position, as text, or
 * NULL.  Values that the sequence could never give do not count.
 */
char *
sequence_position(const Feed *feed, Oid owner, const List *work_tables,
				  const char *source_position)
{
	Form_pg_sequence sequence = sequence_parameters(feed->sequence);
	const char *furthest = sequence->seqincrement > 0 ? "max" : "min";
	const char *column = quote_identifier(feed->column);
	char *bounds =
		psprintf("BETWEEN '" INT64_FORMAT "'::int8 AND '" INT64_FORMAT "'::int8",
				 sequence->seqmin, sequence->seqmax);
	List *candidates = list_make1(
		psprintf("SELECT %s::int8",
				 source_position ? quote_literal_cstr(source_position) : "NULL"));

	foreach_oid (work, feed->is_plain ? work_tables : NIL)
	{
		candidates = lappend(candidates,
							 psprintf("SELECT %s(%s)::int8 FROM %s WHERE %s %s", furthest,
									  column, relation_name(work), column, bounds));

		/* A stage has none of the owner's code, and Citus would log in as that role. */
		if (target_is_in_citus(work) &&
			!list_member_oid(target_leaves(feed->table), work))
			owner = GetUserId();
	}
	return row_text(
		query_one_row(psprintf("SELECT %s(v) AS position FROM (%s) t (v) WHERE v %s",
							   furthest, names_join(candidates, " UNION ALL "), bounds),
					  owner),
		"position");
}

/* Could it still give out "position", or anything before it? */
bool
sequence_is_behind(Oid sequence, int64 position)
{
	Form_pg_sequence parameters = sequence_parameters(sequence);
	Row *state;
	int64 last;

	if (parameters == NULL)
		return false;
	state = query_one_row(
		psprintf("SELECT last_value, is_called FROM %s", relation_name(sequence)),
		BOOTSTRAP_SUPERUSERID);
	last = row_int(state, "last_value");
	if (last == position)
		return !row_bool(state, "is_called");
	return (last < position) == (parameters->seqincrement > 0);
}

/* The caller has locked out nextval(), lest this move the sequence back. */
void
sequence_advance(Oid sequence, int64 position)
{
	if (sequence_is_behind(sequence, position))
		DirectFunctionCall2(setval_oid, ObjectIdGetDatum(sequence),
							Int64GetDatum(position));
}
