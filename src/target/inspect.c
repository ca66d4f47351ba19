/*
 * inspect.c
 *		What a load needs to know about its target.
 *
 * Locks are given back at once, as a job may have more tables than the lock table
 * has room.  A caller that needs an answer to last holds locks of its own.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_publication.h"
#include "catalog/pg_trigger.h"
#include "commands/defrem.h"
#include "commands/trigger.h"
#include "utils/fmgroids.h"
#include "utils/partcache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "target/inspect.h"
#include "util/names.h"
#include "util/sql.h"

/* The table and its work table, the TOAST table of each, and one for a sequence. */
#define LOCKS_PER_LEAF 5

static Relation
open_target(Oid relid)
{
	Relation rel = try_table_open(relid, AccessShareLock);

	if (rel == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("the target was dropped"),
				errhint("Cancel the job."));
	return rel;
}

/* The table, with all its partitions if it has any. */
List *
target_tree(Oid target)
{
	if (get_rel_relkind(target) != RELKIND_PARTITIONED_TABLE)
		return list_make1_oid(target);
	return find_all_inheritors(target, NoLock, NULL);
}

List *
target_leaves(Oid target)
{
	List *leaves = NIL;

	foreach_oid (relid, target_tree(target))
		if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
			leaves = lappend_oid(leaves, relid);
	return leaves;
}

List *
target_foreign_leaves(Oid target)
{
	List *leaves = NIL;

	foreach_oid (relid, target_tree(target))
		if (get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE)
			leaves = lappend_oid(leaves, relid);
	return leaves;
}

/* Do the columns of these names decide a row's partition? */
bool
target_is_routed_by(Oid target, const List *names)
{
	bool needs_others = false;

	foreach_oid (relid, target_tree(target))
	{
		Bitmapset *others = NULL;
		Relation rel;

		if (get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE)
			continue;
		rel = open_target(relid);
		for (int attnum = 1; attnum <= rel->rd_att->natts; attnum++)
			others = bms_add_member(others, attnum - FirstLowInvalidHeapAttributeNumber);
		foreach_ptr (char, name, names)
			others = bms_del_member(others, get_attnum(relid, name) -
												FirstLowInvalidHeapAttributeNumber);
		needs_others |= has_partition_attrs(rel, others, NULL);
		table_close(rel, AccessShareLock);
	}
	return !needs_others;
}

/* Such a table looks like a heap, yet no query finds what is written to that. */
bool
target_is_in_citus(Oid relid)
{
	Oid tables = get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE);
	Oid index =
		get_relname_relid("pg_dist_partition_logical_relid_index", PG_CATALOG_NAMESPACE);
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	bool found;

	if (!OidIsValid(tables))
		return false;
	catalog = table_open(tables, AccessShareLock);
	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, index, OidIsValid(index), NULL, 1, &key);
	found = systable_getnext(scan) != NULL;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* Can its rows be reached only by SQL?  See src/shard. */
bool
target_is_remote(Oid relid)
{
	return get_rel_relkind(relid) == RELKIND_FOREIGN_TABLE || target_is_in_citus(relid);
}

/* That access method can neither update nor delete a row. */
bool
target_is_columnar(Oid target)
{
	Oid columnar = get_table_am_oid("columnar", true);
	bool found = false;

	foreach_oid (leaf, OidIsValid(columnar) ? target_leaves(target) : NIL)
	{
		Relation rel = open_target(leaf);

		found |= rel->rd_rel->relam == columnar;
		table_close(rel, AccessShareLock);
	}
	return found;
}

/* One that has just been dropped reads as all false. */
static Form_pg_index
index_form(Oid index)
{
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(index));

	return HeapTupleIsValid(tuple) ? (Form_pg_index) GETSTRUCT(tuple) :
									 palloc0(sizeof(FormData_pg_index) + sizeof(int16));
}

/* An index that a failed concurrent build left unready is neither used nor kept up. */
static List *
ready_indexes(Relation rel)
{
	List *indexes = NIL;

	foreach_oid (index, RelationGetIndexList(rel))
		if (index_form(index)->indisready)
			indexes = lappend_oid(indexes, index);
	return indexes;
}

List *
target_indexes(Oid leaf)
{
	Relation rel = open_target(leaf);
	List *indexes = ready_indexes(rel);

	table_close(rel, AccessShareLock);
	return indexes;
}

bool
target_index_excludes(Oid index)
{
	return index_form(index)->indisexclusion;
}

bool
target_index_constrains(Oid index)
{
	return index_form(index)->indisunique || target_index_excludes(index);
}

/* ALTER DOMAIN checks the work tables, but not the rows that are on their way there. */
static void
describe_domain(StringInfo facts, Oid type)
{
	DomainConstraintRef *domain;

	if (get_typtype(type) != TYPTYPE_DOMAIN)
		return;
	domain = palloc(sizeof(DomainConstraintRef));
	InitDomainConstraintRef(type, domain, CurrentMemoryContext, false);
	foreach_ptr (DomainConstraintState, constraint, domain->constraints)
		appendStringInfo(facts, "%s;", nodeToString(constraint->check_expr));
}

static void
describe_layout(StringInfo facts, Relation rel)
{
	Form_pg_class class = rel->rd_rel;
	TupleConstr *constraints = rel->rd_att->constr;

	appendStringInfo(facts, "%u %c %u %u %u;", class->oid, class->relpersistence,
					 class->relam, class->reltablespace, class->relowner);
	for (int i = 0; i < rel->rd_att->natts; i++)
	{
		Form_pg_attribute a = TupleDescAttr(rel->rd_att, i);

		appendStringInfo(facts, "%s %u %d %u %d %d %d %d %d;", NameStr(a->attname),
						 a->atttypid, a->atttypmod, a->attcollation, a->attnotnull,
						 a->attgenerated, a->attidentity, a->attstorage,
						 a->attcompression);
		describe_domain(facts, a->atttypid);
		describe_domain(facts, get_base_element_type(a->atttypid));
	}
	for (int i = 0; constraints && i < constraints->num_defval; i++)
		appendStringInfo(facts, "%d %s;", constraints->defval[i].adnum,
						 constraints->defval[i].adbin);
	for (int i = 0; constraints && i < constraints->num_check; i++)
		appendStringInfo(facts, "%d %s;", constraints->check[i].ccvalid,
						 constraints->check[i].ccbin);
	if (class->relispartition)
		appendStringInfoString(facts, nodeToString(RelationGetPartitionQual(rel)));
}

/* For a schema that does not exist yet, pass InvalidOid. */
const char *
target_schema_needs_sql(Oid schema)
{
	if (GetAllTablesPublications() != NIL ||
		(OidIsValid(schema) && GetSchemaPublications(schema) != NIL))
		return "it is in a publication";
	return NULL;
}

static bool
is_published(Relation rel)
{
	List *family = list_make1_oid(RelationGetRelid(rel));

	if (rel->rd_rel->relispartition)
		family = list_concat(family, get_partition_ancestors(RelationGetRelid(rel)));
	foreach_oid (relid, family)
		if (GetRelationPublications(relid) != NIL ||
			target_schema_needs_sql(get_rel_namespace(relid)) != NULL)
			return true;
	return false;
}

static void
inspect_triggers(TargetFacts *facts, Relation rel)
{
	for (int i = 0; rel->trigdesc && i < rel->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &rel->trigdesc->triggers[i];

		if (trigger->tgenabled == TRIGGER_DISABLED)
			continue;
		facts->fires_as_replica |= trigger->tgenabled != TRIGGER_FIRES_ON_ORIGIN;
		if (trigger->tgenabled != TRIGGER_FIRES_ON_ORIGIN)
			facts->needs_sql = "it has an ALWAYS or REPLICA trigger";
		if (!TRIGGER_FOR_ROW(trigger->tgtype) && !TRIGGER_FOR_TRUNCATE(trigger->tgtype))
			facts->needs_one_statement = "it has a statement-level trigger";
		else if (trigger->tgdeferrable && !OidIsValid(trigger->tgconstrrelid))
			facts->needs_one_statement = "it has a deferrable constraint";
	}
}

static void
inspect_leaf(TargetFacts *facts, Relation rel)
{
	facts->leaves = lappend_oid(facts->leaves, RelationGetRelid(rel));
	facts->locks += LOCKS_PER_LEAF;

	if (rel->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
		facts->remote = "it is a foreign table or has a foreign partition";
	else if (rel->rd_rel->relpersistence != RELPERSISTENCE_PERMANENT)
		facts->needs_sql = "it is unlogged";
	else if (rel->rd_rel->relam != HEAP_TABLE_AM_OID)
		facts->needs_sql = "it is not a heap";
	else if (is_published(rel))
		facts->needs_sql = "it is in a publication";
}

TargetFacts *
target_inspect(Oid target)
{
	TargetFacts *facts = palloc0(sizeof(TargetFacts));
	Relation root = open_target(target);
	StringInfoData layout, indexes, files;

	initStringInfo(&layout);
	initStringInfo(&indexes);
	initStringInfo(&files);
	foreach_oid (relid, target_tree(target))
	{
		Relation rel = open_target(relid);

		describe_layout(&layout, rel);
		appendStringInfo(&files, "%u;", rel->rd_rel->relfilenode);
		inspect_triggers(facts, rel);
		if (rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
			facts->locks++;
		else
		{
			inspect_leaf(facts, rel);
			foreach_oid (index, ready_indexes(rel))
			{
				appendStringInfo(&indexes, "%u %u;", index, get_rel_tablespace(index));
				facts->locks++;
			}
		}
		table_close(rel, AccessShareLock);
	}
	table_close(root, AccessShareLock);

	if (target_is_in_citus(target))
		facts->remote = "Citus manages it";
	if (facts->remote != NULL)
	{
		facts->needs_sql = facts->needs_one_statement = facts->remote;
		appendStringInfoString(&layout, "remote");
	}
	facts->layout_print = fingerprint(layout.data);
	facts->index_print = fingerprint(indexes.data);
	facts->file_print = fingerprint(files.data);
	return facts;
}

/* Under the latest snapshot, and whatever row security would hide. */
bool
target_has_rows(Oid target)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	bool found = false;

	foreach_oid (leaf, target_leaves(target))
	{
		Relation rel = open_target(leaf);

		if (!found && !target_is_remote(leaf))
		{
			TupleTableSlot *slot = table_slot_create(rel, NULL);
			TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);

			found = table_scan_getnextslot(scan, ForwardScanDirection, slot);
			ExecDropSingleTupleTableSlot(slot);
			table_endscan(scan);
		}
		table_close(rel, AccessShareLock);
	}
	UnregisterSnapshot(snapshot);
	return found;
}

/* For one relation, without its partitions. */
void
target_check_owner(Oid relid)
{
	if (!object_ownercheck(RelationRelationId, relid, GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of table %s", relation_label(relid)),
				errhint("Modes copy and replace need the owner's rights; mode append "
						"needs only INSERT."));
}

Oid
target_owner(Oid target)
{
	Relation rel = open_target(target);
	Oid owner = rel->rd_rel->relowner;

	table_close(rel, AccessShareLock);
	return owner;
}

/* The names of the materialized views that read these tables, however indirectly. */
List *
target_materialized_views(const List *targets)
{
	Scope scope = scope_enter_portable();
	List *oids = NIL;
	List *names = NIL;
	List *rows;

	foreach_oid (target, targets)
		oids = lappend(oids, psprintf("%u", target));
	rows = sql_select(psprintf(
		"WITH RECURSIVE reader (oid) AS ("
		"   SELECT unnest('{%s}'::oid[])"
		"   UNION"
		"   SELECT r.ev_class FROM reader"
		"   JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = reader.oid"
		"   JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid)"
		" SELECT c.oid::regclass || CASE WHEN c.relispopulated THEN ' (stale)'"
		"                                ELSE ' (empty)' END AS name"
		" FROM reader JOIN pg_class c USING (oid) WHERE c.relkind = 'm' ORDER BY 1",
		names_join(oids, ",")));
	foreach_ptr (Row, row, rows)
		names = lappend(names, row_text(row, "name"));
	scope_leave(scope);
	return names;
}
