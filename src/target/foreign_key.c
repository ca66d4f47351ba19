/*
 * foreign_key.c
 *		Checking foreign keys against rows that are not published yet.
 *
 * The server's own check knows only the real tables, and may decline to run.
 * Ours takes any relations with the right column names.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_constraint.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/rls.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/foreign_key.h"
#include "target/inspect.h"
#include "util/fault.h"
#include "util/names.h"
#include "util/oids.h"
#include "util/progress.h"
#include "util/sql.h"

typedef struct KeyColumns
{
	Form_pg_constraint constraint;
	int count;
	AttrNumber referencing[INDEX_MAX_KEYS];
	AttrNumber referenced[INDEX_MAX_KEYS];
	Oid operators[INDEX_MAX_KEYS];
} KeyColumns;

static ForeignKey *
make_foreign_key(Form_pg_constraint constraint)
{
	ForeignKey *key = palloc(sizeof(ForeignKey));

	*key = (ForeignKey){constraint->oid, constraint->convalidated,
						target_leaves(constraint->conrelid),
						target_leaves(constraint->confrelid)};
	return key;
}

/* NULL if it has been dropped. */
ForeignKey *
foreign_key_get(Oid constraint)
{
	HeapTuple tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));

	return HeapTupleIsValid(tuple) ?
			   make_foreign_key((Form_pg_constraint) GETSTRUCT(tuple)) :
			   NULL;
}

/* A partition's copy of a key says nothing new, unless it alone is valid. */
static bool
repeats_parent(Form_pg_constraint constraint)
{
	HeapTuple parent =
		SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint->conparentid));
	Form_pg_constraint form;

	if (!HeapTupleIsValid(parent))
		return false;
	form = (Form_pg_constraint) GETSTRUCT(parent);
	return form->convalidated || form->confrelid != constraint->confrelid;
}

/* The keys from or to any of these leaves, also by way of their ancestors. */
List *
foreign_keys_touching(const List *leaves)
{
	Relation catalog = table_open(ConstraintRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	List *family = list_copy(leaves);
	List *keys = NIL;
	HeapTuple tuple;

	foreach_oid (leaf, leaves)
		if (get_rel_relispartition(leaf))
			family = list_concat(family, get_partition_ancestors(leaf));
	list_sort(family, list_oid_cmp);

	while ((tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_constraint constraint = (Form_pg_constraint) GETSTRUCT(tuple);

		if (constraint->contype == CONSTRAINT_FOREIGN &&
			(sorted_oids_hold(family, constraint->conrelid) ||
			 sorted_oids_hold(family, constraint->confrelid)) &&
			!repeats_parent(constraint))
			keys = lappend(keys, make_foreign_key(constraint));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return keys;
}

static char *
column_list(Oid relid, const AttrNumber *columns, int count)
{
	List *names = NIL;

	for (int i = 0; i < count; i++)
		names = lappend(names,
						pstrdup(quote_identifier(get_attname(relid, columns[i], false))));
	return names_join(names, ", ");
}

/* The key's columns, as k0, k1 and so on, from all the given relations. */
static char *
key_rows(const List *relations, Oid declared_on, const AttrNumber *columns, int count)
{
	List *selects = NIL;
	List *outputs = NIL;

	for (int i = 0; i < count; i++)
		outputs = lappend(
			outputs, psprintf("%s AS k%d", column_list(declared_on, &columns[i], 1), i));
	foreach_oid (relid, relations)
		selects =
			lappend(selects, psprintf("SELECT tableoid, ctid, %s FROM ONLY %s",
									  names_join(outputs, ", "), relation_name(relid)));
	return names_join(selects, " UNION ALL ");
}

static char *
match_condition(const KeyColumns *key, int i)
{
	StringInfoData clause;
	Oid parent_type, parent_collation;
	int32 typmod;

	get_atttypetypmodcoll(key->constraint->confrelid, key->referenced[i], &parent_type,
						  &typmod, &parent_collation);
	initStringInfo(&clause);
	generate_operator_clause(&clause, psprintf("p.k%d", i), parent_type,
							 key->operators[i], psprintf("f.k%d", i),
							 get_atttype(key->constraint->conrelid, key->referencing[i]));
	if (OidIsValid(parent_collation))
		appendStringInfo(&clause, " COLLATE %s",
						 generate_collation_name(parent_collation));
	return clause.data;
}

static char *
orphan_query(const KeyColumns *key, const List *referencing, const List *referenced)
{
	Scope scope = scope_enter_portable();
	List *values = NIL;
	List *shown = NIL;
	List *matches = NIL;
	char *covered = "";
	char *sql;

	for (int i = 0; i < key->count; i++)
	{
		values = lappend(values, psprintf("f.k%d", i));
		shown = lappend(
			shown,
			psprintf("CASE num_nulls(f.k%d) WHEN 1 THEN 'null' ELSE concat(f.k%d) END", i,
					 i));
		matches = lappend(matches, match_condition(key, i));
	}

	/* MATCH FULL exempts a row only if all of its key is NULL. */
	sql = psprintf(
		"SELECT f.tableoid, f.ctid, concat_ws(', ', %s) AS key"
		" FROM (%s) f WHERE num_nulls(%s) < %d",
		names_join(shown, ", "),
		key_rows(referencing, key->constraint->conrelid, key->referencing, key->count),
		names_join(values, ", "),
		key->constraint->confmatchtype == FKCONSTR_MATCH_FULL ? key->count : 1);

	/* A key WITHOUT OVERLAPS ends in a period, which may take several rows to cover. */
	if (target_index_excludes(key->constraint->conindid))
		covered =
			psprintf(" HAVING f.k%d <@ range_agg(p.k%d)", key->count - 1, key->count - 1);
	if (referenced != NIL)
		sql = psprintf(
			"%s AND NOT EXISTS (SELECT FROM (%s) p WHERE %s%s)", sql,
			key_rows(referenced, key->constraint->confrelid, key->referenced, key->count),
			names_join(matches, " AND "), covered);
	scope_leave(scope);
	return sql;
}

static ErrorData *
violation(const KeyColumns *key, const Row *orphan)
{
	Form_pg_constraint constraint = key->constraint;
	ErrorData *error = fault_make(
		ERRCODE_FOREIGN_KEY_VIOLATION,
		psprintf("table \"%s\" would violate foreign key constraint \"%s\"",
				 get_rel_name(constraint->conrelid), NameStr(constraint->conname)),
		"Load the tables of both sides in one job, or mend the source and resume.");

	/* The table may be somebody else's, outside the job. */
	if (object_ownercheck(RelationRelationId, constraint->conrelid, GetUserId()) ||
		(pg_class_aclcheck(constraint->conrelid, GetUserId(), ACL_SELECT) ==
			 ACLCHECK_OK &&
		 check_enable_rls(constraint->conrelid, InvalidOid, true) != RLS_ENABLED))
		error->detail =
			psprintf("Key (%s)=(%s) is not present in table \"%s\".",
					 column_list(constraint->conrelid, key->referencing, key->count),
					 row_text(orphan, "key"), get_rel_name(constraint->confrelid));
	return error;
}

static void
remove_orphan(const KeyColumns *key, const Row *orphan, BadRowSink *sink)
{
	Relation work = table_open(row_oid(orphan, "tableoid"), RowExclusiveLock);
	Datum tid = DirectFunctionCall1(tidin, CStringGetDatum(row_text(orphan, "ctid")));

	bad_row_remove(sink, work, (ItemPointer) DatumGetPointer(tid),
				   violation(key, orphan));
	table_close(work, NoLock);
}

/*
 * Check the rows of the "referencing" relations against those of "referenced".
 * Up to "tolerated" orphans go to the sink and are deleted, which is for work
 * tables only; the sink raises the error for one more.
 */
void
foreign_key_check(Oid constraint, const List *referencing, const List *referenced,
				  BadRowSink *sink, int64 tolerated)
{
	HeapTuple tuple = SearchSysCacheCopy1(CONSTROID, ObjectIdGetDatum(constraint));
	KeyColumns key;
	Scope scope;
	List *orphans;
	char *sql;
	int level;

	if (!HeapTupleIsValid(tuple) || referencing == NIL)
		return;
	key.constraint = (Form_pg_constraint) GETSTRUCT(tuple);
	DeconstructFkConstraintRow(tuple, &key.count, key.referencing, key.referenced,
							   key.operators, NULL, NULL, NULL, NULL);
	sql = orphan_query(&key, referencing, referenced);
	progress_activity("checking foreign key \"%s\"", NameStr(key.constraint->conname));
	progress_statement(sql);

	/* This stands in for maintenance, and gets its memory. */
	level = NewGUCNestLevel();
	scope_set("work_mem", psprintf("%d", maintenance_work_mem));
	scope_set("hash_mem_multiplier", "1");
	orphans = sql_rows(
		sql_begin_privileged(sql, target_owner(key.constraint->conrelid), &scope),
		Min(tolerated, PG_INT32_MAX) + 1);
	scope_leave(scope);
	AtEOXact_GUC(false, level);

	if (orphans != NIL && tolerated == 0)
		ThrowErrorData(violation(&key, linitial(orphans)));
	foreach_ptr (Row, orphan, orphans)
		remove_orphan(&key, orphan, sink);
}
