/*
 * statement.c
 *		The SQL of the modes append, upsert, delete and merge.
 *
 * It runs under the caller's search path, for the sake of merge_clauses and of
 * triggers, so all that we write ourselves is qualified.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/typcache.h"

#include "compat.h"
#include "target/apply.h"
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

static char *
key_condition(const Statement *statement)
{
	List *conditions = NIL;
	ListCell *key, *staged;

	forboth (key, statement->key, staged, statement->staged_key)
	{
		Oid type =
			get_atttype(statement->target, get_attnum(statement->target, lfirst(key)));
		Oid equals = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;
		char *left = psprintf("t.%s", quote_identifier(lfirst(key)));
		char *right = psprintf("s.%s", quote_identifier(lfirst(staged)));
		StringInfoData condition;

		if (!OidIsValid(equals))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
					errmsg("key column \"%s\" has no equality operator",
						   (char *) lfirst(key)),
					errhint("Choose other columns with \"key\"."));

		/* For merge, the source keeps its own types, and the server finds the operator.
		 */
		initStringInfo(&condition);
		if (statement->verb == VERB_MERGE)
			appendStringInfo(&condition, "%s = %s", left, right);
		else
			generate_operator_clause(&condition, left, type, equals, right, type);
		conditions = lappend(conditions, condition.data);
	}
	return names_join(conditions, " AND ");
}

/* No UPDATE may set an identity column that is GENERATED ALWAYS. */
static List *
updated_columns(const Statement *statement)
{
	Relation target = table_open(statement->target, AccessShareLock);
	List *names = NIL;

	foreach_ptr (char, name, staged_columns(statement))
	{
		Form_pg_attribute column =
			TupleDescAttr(target->rd_att, get_attnum(statement->target, name) - 1);
		bool in_key = false;

		foreach_ptr (char, key, statement->key)
			in_key |= strcmp(key, name) == 0;

		/* Equal keys may still be written differently, as 1.0 and 1.00 are. */
		if (column->attidentity != ATTRIBUTE_IDENTITY_ALWAYS &&
			!(in_key && (column->attlen > 0 ||
						 list_length(statement->key) == statement->staged->natts)))
			names = lappend(names, name);
	}
	table_close(target, AccessShareLock);
	return names;
}

/*
 * MERGE, unlike ON CONFLICT, takes no lock on a row that it leaves alone, and
 * needs no index.  Comparing images works for any type.
 */
static char *
upsert_clauses(const Statement *statement)
{
	List *inserted = staged_columns(statement);
	List *updated = updated_columns(statement);
	char *update =
		updated == NIL ?
			"" :
			psprintf("WHEN MATCHED AND pg_catalog.record_image_ne(ROW(%s), ROW(%s))"
					 " THEN UPDATE SET %s ",
					 each_column(updated, "t.", NULL), each_column(updated, "s.", NULL),
					 each_column(updated, "", " = s."));

	return psprintf(
		"%sWHEN NOT MATCHED THEN INSERT (%s) OVERRIDING SYSTEM VALUE VALUES (%s)", update,
		each_column(inserted, "", NULL), each_column(inserted, "s.", NULL));
}

static char *
merge_text(const Statement *statement, const char *rows, const char *clauses)
{
	return psprintf("MERGE INTO %s AS t USING (%s) AS s ON (%s) %s",
					relation_name(statement->target), rows, key_condition(statement),
					clauses);
}

/* "rows" is a SELECT that yields the work table's columns. */
char *
statement_text(const Statement *statement, const char *rows)
{
	const char *target = relation_name(statement->target);
	char *columns = each_column(staged_columns(statement), "", NULL);

	switch (statement->verb)
	{
		case VERB_INSERT:
			return psprintf("INSERT INTO %s %s OVERRIDING SYSTEM VALUE %s", target,
							columns[0] ? psprintf("(%s)", columns) : "", rows);
		case VERB_UPSERT:
			return merge_text(statement, rows, upsert_clauses(statement));
		case VERB_DELETE:
			return psprintf("DELETE FROM %s AS t USING (%s) AS s WHERE %s", target, rows,
							key_condition(statement));
		case VERB_MERGE:
			return merge_text(statement, rows, statement->merge_clauses);
	}
	pg_unreachable();
}

static MergeStmt *
parse_merge(const Statement *statement, const char *clauses)
{
	return (MergeStmt *) sql_parse_one(merge_text(statement, "SELECT", clauses),
									   T_MergeStmt, "merge_clauses");
}

/* The positions in our statement would mean nothing to the user. */
static void
name_merge_clauses(void *argument)
{
	errposition(0);
	errcontext("merge_clauses \"%s\"", (const char *) argument);
}

/* Raise any error that does not depend on the rows: syntax, names, types, privileges. */
void
statement_check(const Statement *statement)
{
	ErrorContextCallback callback = {error_context_stack, name_merge_clauses,
									 unconstify(char *, statement->merge_clauses)};
	List *nulls = NIL;
	char *sql;

	if (statement->verb == VERB_MERGE)
	{
		error_context_stack = &callback;
		if (!equal(parse_merge(statement, statement->merge_clauses)->joinCondition,
				   parse_merge(statement, "WHEN MATCHED THEN DO NOTHING")->joinCondition))
			ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("merge_clauses must begin with WHEN"),
					errhint("Rows are matched on the columns in \"key\"."));
	}

	for (int i = 0; i < statement->staged->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(statement->staged, i);

		nulls = lappend(nulls,
						psprintf("(NULL::%s) AS %s",
								 format_type_be_qualified(getBaseType(column->atttypid)),
								 quote_identifier(NameStr(column->attname))));
	}
	sql = statement_text(statement, psprintf("SELECT %s", names_join(nulls, ", ")));
	sql_end(sql_begin(sql_plan(sql_analyze(sql, NULL, 0), sql), sql, NULL, 0,
					  EXEC_FLAG_EXPLAIN_ONLY));
	error_context_stack = callback.previous;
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

/* A key that the work table holds more than once, as "(a, b)=(1, 2)"; or NULL. */
char *
statement_repeated_key(const Statement *statement, Oid work)
{
	char *key = each_column(statement->staged_key, "", NULL);
	int level = NewGUCNestLevel();
	List *rows;

	scope_set("work_mem", psprintf("%d", maintenance_work_mem));
	scope_set("enable_hashagg", "off");
	rows = sql_select(
		psprintf("SELECT pg_catalog.concat_ws(', ', %s) AS key FROM %s"
				 " WHERE pg_catalog.num_nulls(%s) OPERATOR(pg_catalog.=) 0"
				 " GROUP BY %s"
				 " HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 1 LIMIT 1",
				 key, relation_name(work), key, key));
	AtEOXact_GUC(false, level);
	return rows ? psprintf("(%s)=(%s)", key, row_text(linitial(rows), "key")) : NULL;
}
