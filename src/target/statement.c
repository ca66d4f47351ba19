/*
 * statement.c
 *		The SQL of the modes append, upsert, delete and merge.
 *
 * It runs under the caller's search path, for the sake of merge_clauses and of
 * triggers, so all that we write ourselves is qualified.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/table.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/typcache.h"

#include "compat.h"
#include "target/apply.h"
#include "target/compare.h"
#include "util/fault.h"
#include "util/names.h"
#include "util/sql.h"

static List *
staged_columns(const Statement *statement)
{
	List *names = NIL;

	for (int i = 0; i < statement->staged->natts; i++)
		names = lappend(names, NameStr(TupleDescAttr(statement->staged, i)->attname));
	return names;
}

/* A list of the quoted names, each with a prefix; with "between", each twice. */
static char *
each_column(const List *names, const char *before, const char *between)
{
	List *items = NIL;

	foreach_ptr (char, name, names)
		items = lappend(items, psprintf("%s%s%s%s", before, quote_identifier(name),
										between ? between : "",
										between ? quote_identifier(name) : ""));
	return names_join(items, ", ");
}

static Form_pg_attribute
target_column(Relation target, const char *name)
{
	int attnum = attnameAttNum(target, name, false);

	if (attnum == InvalidAttrNumber)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("the target no longer has column \"%s\"", name),
				errhint("Resume the job to load the target as it is now."));
	return TupleDescAttr(target->rd_att, attnum - 1);
}

static int
key_position(const Statement *statement, const char *column)
{
	for (int i = 0; i < list_length(statement->key); i++)
		if (strcmp(list_nth(statement->key, i), column) == 0)
			return i;
	return -1;
}

/* Is the upsert's key that of an index with NULLS NOT DISTINCT, as for ON CONFLICT? */
static bool
nulls_match(const Statement *statement)
{
	Relation target;
	bool found = false;

	if (statement->verb != VERB_UPSERT)
		return false;
	target = table_open(statement->target, AccessShareLock);
	foreach_oid (relid, RelationGetIndexList(target))
	{
		Relation index = index_open(relid, AccessShareLock);
		Form_pg_index form = index->rd_index;
		bool same = form->indnullsnotdistinct &&
					RelationGetIndexPredicate(index) == NIL &&
					form->indnkeyatts == list_length(statement->key);

		for (int i = 0; same && i < form->indnkeyatts; i++)
			same = form->indkey.values[i] > 0 &&
				   key_position(statement, NameStr(*attnumAttName(
											   target, form->indkey.values[i]))) >= 0;
		found |= same;
		index_close(index, AccessShareLock);
	}
	table_close(target, AccessShareLock);
	return found;
}

static char *
key_condition(const Statement *statement)
{
	Relation target = table_open(statement->target, AccessShareLock);
	bool with_nulls = nulls_match(statement);
	List *conditions = NIL;
	ListCell *key, *staged;

	forboth (key, statement->key, staged, statement->staged_key)
	{
		const char *name = lfirst(key);
		char *left = psprintf("t.%s", quote_identifier(name));
		char *right = psprintf("s.%s", quote_identifier(lfirst(staged)));
		char *condition = equality_text(left, right, target_column(target, name));

		/* For merge, the source keeps its types, and the server finds the operator. */
		if (statement->verb == VERB_MERGE)
			condition = psprintf("%s = %s", left, right);

		/* Unlike IS NOT DISTINCT FROM, this can use the index. */
		if (with_nulls &&
			!(statement->sharded_by && strcmp(statement->sharded_by, name) == 0))
			condition =
				psprintf("%s OR %s IS NULL AND %s IS NULL", condition, left, right);
		conditions = lappend(conditions, psprintf("(%s)", condition));
	}
	table_close(target, AccessShareLock);
	return names_join(conditions, " AND ");
}

/* Can equal values be written differently, as 1.0 and 1.00 are? */
static bool
equals_may_differ(Form_pg_attribute column)
{
	TypeCacheEntry *type =
		lookup_type_cache(getBaseType(column->atttypid), TYPECACHE_BTREE_OPFAMILY);
	Oid test = get_opfamily_proc(type->btree_opf, type->btree_opintype,
								 type->btree_opintype, BTEQUALIMAGE_PROC);

	return !OidIsValid(test) ||
		   !DatumGetBool(OidFunctionCall1Coll(test, column->attcollation,
											  ObjectIdGetDatum(type->btree_opintype)));
}

/* The columns that an upsert inserts, and those that it updates. */
static void
upsert_columns(const Statement *statement, List **inserted, List **updated)
{
	Relation target = table_open(statement->target, AccessShareLock);
	bool is_all_key = list_length(statement->key) == statement->staged->natts;

	foreach_ptr (char, name, staged_columns(statement))
	{
		Form_pg_attribute column = target_column(target, name);

		/* Such a column is staged only to match on. */
		if (column->attgenerated)
			continue;
		*inserted = lappend(*inserted, name);

		/* No UPDATE may set an identity column that is GENERATED ALWAYS. */
		if (column->attidentity != ATTRIBUTE_IDENTITY_ALWAYS && !is_all_key &&
			(key_position(statement, name) < 0 || equals_may_differ(column)))
			*updated = lappend(*updated, name);
	}
	table_close(target, AccessShareLock);
}

/*
 * MERGE, unlike ON CONFLICT, takes no lock on a row that it leaves alone, and
 * needs no index.  Comparing images works for any type.
 */
static char *
upsert_clauses(const Statement *statement)
{
	List *inserted = NIL;
	List *updated = NIL;
	const char *update = "";

	upsert_columns(statement, &inserted, &updated);
	if (updated != NIL)
		update =
			psprintf("WHEN MATCHED AND pg_catalog.record_image_ne(ROW(%s), ROW(%s))"
					 " THEN UPDATE SET %s ",
					 each_column(updated, "t.", NULL), each_column(updated, "s.", NULL),
					 each_column(updated, "", " = s."));
	return psprintf(
		"%sWHEN NOT MATCHED THEN INSERT (%s) OVERRIDING SYSTEM VALUE VALUES (%s)", update,
		each_column(inserted, "", NULL), each_column(inserted, "s.", NULL));
}

static char *
searched_table(const Statement *statement)
{
	return psprintf("%s%s", statement->only ? "ONLY " : "",
					relation_name(statement->target));
}

static char *
merge_text(const Statement *statement, const char *rows, const char *clauses)
{
	return psprintf("MERGE INTO %s AS t USING (%s) AS s ON (%s) %s",
					searched_table(statement), rows, key_condition(statement), clauses);
}

/* "rows" is a SELECT that yields the work table's columns. */
char *
statement_text(const Statement *statement, const char *rows)
{
	char *columns = each_column(staged_columns(statement), "", NULL);

	switch (statement->verb)
	{
		case VERB_INSERT:
			/* By name: the target's columns may have another order by now. */
			return psprintf(
				"INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM (%s) AS s",
				relation_name(statement->target),
				columns[0] ? psprintf("(%s)", columns) : "", columns, rows);
		case VERB_UPSERT:
			return merge_text(statement, rows, upsert_clauses(statement));
		case VERB_DELETE:
			return psprintf("DELETE FROM %s AS t USING (%s) AS s WHERE %s",
							searched_table(statement), rows, key_condition(statement));
		case VERB_MERGE:
			return merge_text(statement, rows, statement->merge_clauses);
	}
	pg_unreachable();
}

/* One half of an upsert where there is no MERGE, or NULL.  It leaves the key alone. */
char *
statement_update_text(const Statement *statement, const char *rows)
{
	List *inserted = NIL;
	List *updated = NIL;
	List *set = NIL;

	upsert_columns(statement, &inserted, &updated);
	foreach_ptr (char, name, updated)
		if (key_position(statement, name) < 0)
			set = lappend(set, name);
	if (set == NIL)
		return NULL;
	return psprintf("UPDATE %s AS t SET %s FROM (%s) AS s"
					" WHERE %s AND pg_catalog.record_image_ne(ROW(%s), ROW(%s))",
					searched_table(statement), each_column(set, "", " = s."), rows,
					key_condition(statement), each_column(set, "t.", NULL),
					each_column(set, "s.", NULL));
}

/* The other half. */
char *
statement_insert_text(const Statement *statement, const char *rows)
{
	List *inserted = NIL;
	List *updated = NIL;

	upsert_columns(statement, &inserted, &updated);
	return psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM (%s) AS s"
					" WHERE NOT EXISTS (SELECT FROM %s AS t WHERE %s)",
					relation_name(statement->target), each_column(inserted, "", NULL),
					each_column(inserted, "s.", NULL), rows, searched_table(statement),
					key_condition(statement));
}

static MergeStmt *
parse_merge(const Statement *statement, const char *clauses)
{
	return (MergeStmt *) sql_parse_one(merge_text(statement, "SELECT", clauses),
									   T_MergeStmt, "merge_clauses");
}

/* The statement as it would be for one row, with no need of a work table. */
static char *
sample_text(const Statement *statement)
{
	List *nulls = NIL;

	for (int i = 0; i < statement->staged->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(statement->staged, i);

		nulls = lappend(nulls,
						psprintf("(NULL::%s) AS %s",
								 format_type_be_qualified(getBaseType(column->atttypid)),
								 quote_identifier(NameStr(column->attname))));
	}
	return statement_text(statement, psprintf("SELECT %s", names_join(nulls, ", ")));
}

/* The positions in our statement would mean nothing to the user. */
static void
name_merge_clauses(void *argument)
{
	if (geterrcode() == ERRCODE_SYNTAX_ERROR)
		errhint("Give only the WHEN clauses of a MERGE, with the source row as s and the "
				"target row as t.  Rows are matched on \"key\".");
	errposition(0);
	errcontext("merge_clauses \"%s\"", (const char *) argument);
}

/* Plan and start some text of the statement, without running it. */
void
statement_check_text(const Statement *statement, const char *sql)
{
	ErrorContextCallback callback = {error_context_stack, name_merge_clauses,
									 unconstify(char *, statement->merge_clauses)};

	if (statement->verb == VERB_MERGE)
	{
		error_context_stack = &callback;
		if (!equal(parse_merge(statement, statement->merge_clauses)->joinCondition,
				   parse_merge(statement, "WHEN MATCHED THEN DO NOTHING")->joinCondition))
			ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("merge_clauses must begin with WHEN"));
	}

	sql_end(sql_begin(sql_plan(sql_analyze(sql, NULL, 0), sql), sql, NULL, 0,
					  EXEC_FLAG_EXPLAIN_ONLY));
	error_context_stack = callback.previous;
}

static void
check_without_rows(void *argument)
{
	statement_check_text(argument, sample_text(argument));
}

/*
 * Raise any error that does not depend on the rows: syntax, names, types, privileges.
 * No lock is kept, as a job may have more tables than the lock table has room for.
 */
void
statement_check(const Statement *statement)
{
	ErrorData *error =
		attempt_dry_run(check_without_rows, unconstify(Statement *, statement));

	if (error != NULL)
		ReThrowError(error);
}

/* Does it act on target rows that the source lacks, which no single batch can tell? */
bool
statement_spans_source(const Statement *statement)
{
	if (statement->verb != VERB_MERGE)
		return false;
	foreach_ptr (MergeWhenClause, clause,
				 parse_merge(statement, statement->merge_clauses)->mergeWhenClauses)
		if (merge_clause_is_by_source(clause))
			return true;
	return false;
}

/* Does a merge have a DELETE among its clauses? */
bool
statement_deletes(const Statement *statement)
{
	foreach_ptr (MergeWhenClause, clause,
				 parse_merge(statement, statement->merge_clauses)->mergeWhenClauses)
		if (clause->commandType == CMD_DELETE)
			return true;
	return false;
}

/* Is it the source's column of that name, and no more? */
static bool
is_source_column(const Query *query, Node *value, const char *name)
{
	const Var *column = (const Var *) strip_implicit_coercions(value);

	return IsA(column, Var) && column->varno != query->resultRelation &&
		   strcmp(get_rte_attribute_name(rt_fetch(column->varno, query->rtable),
										 column->varattno),
				  name) == 0;
}

/* Does the row that the action writes have the key of its source row? */
static bool
keeps_key(const Statement *statement, const Query *query, const MergeAction *action)
{
	foreach_ptr (TargetEntry, entry, action->targetList)
	{
		int i =
			key_position(statement, get_attname(statement->target, entry->resno, false));

		if (i >= 0 && !is_source_column(query, (Node *) entry->expr,
										list_nth(statement->staged_key, i)))
			return false;
	}
	return true;
}

/* Not if a batch could match, or read in a subquery, what an earlier one wrote. */
bool
statement_is_divisible(const Statement *statement)
{
	Query *query;

	if (statement->verb != VERB_MERGE)
		return true;
	query = sql_analyze(sample_text(statement), NULL, 0);
	foreach_ptr (MergeAction, action, query->mergeActionList)
		if (!keeps_key(statement, query, action) || checkExprHasSubLink((Node *) action))
			return false;
	return !statement_spans_source(statement);
}

/* A key that the work table holds more than once, as "(a, b)=(1,2)"; or NULL. */
char *
statement_repeated_key(const Statement *statement, Oid work)
{
	char *key = each_column(statement->staged_key, "", NULL);
	int level = NewGUCNestLevel();
	List *rows;

	scope_set("work_mem", psprintf("%d", maintenance_work_mem));
	scope_set("enable_hashagg", "off");
	rows = sql_select(
		psprintf("SELECT ROW(%s)::pg_catalog.text AS key FROM %s"
				 " WHERE pg_catalog.num_nulls(%s) OPERATOR(pg_catalog.<=) %d"
				 " GROUP BY %s"
				 " HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 1 LIMIT 1",
				 key, relation_name(work), key,
				 nulls_match(statement) ? list_length(statement->key) : 0, key));
	AtEOXact_GUC(false, level);
	return rows ? psprintf("(%s)=%s", key, row_text(linitial(rows), "key")) : NULL;
}
