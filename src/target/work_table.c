/*
 * work_table.c
 *		Creating, opening and dropping work tables.
 *
 * They are always logged: an unlogged one would empty in a crash while its
 * checkpoints survived.  They belong to the extension, which keeps pg_dump away
 * and takes them along if it is dropped.
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/heap.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_extension.h"
#include "catalog/toasting.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/names.h"
#include "util/sql.h"

void
hide_from_dumps(Oid catalog, Oid object)
{
	ObjectAddress member = {catalog, object};
	ObjectAddress extension = {ExtensionRelationId, get_extension_oid("bulkload", false)};

	recordDependencyOn(&member, &extension, DEPENDENCY_EXTENSION);
}

void
show_in_dumps(Oid catalog, Oid object)
{
	/* From 17 on, pg_upgrade makes members of a table's row type and its array too. */
	Oid type = catalog == RelationRelationId ? get_rel_type_id(object) :
			   catalog == TypeRelationId	 ? get_array_type(object) :
											   InvalidOid;

	if (OidIsValid(type))
		show_in_dumps(TypeRelationId, type);
	deleteDependencyRecordsForClass(catalog, object, ExtensionRelationId,
									DEPENDENCY_EXTENSION);
	CommandCounterIncrement();
}

void
drop_hidden(Oid catalog, Oid object)
{
	ObjectAddress address = {catalog, object};

	AcquireDeletionLock(&address, 0);
	if (!SearchSysCacheExists1(catalog == RelationRelationId ? RELOID : NAMESPACEOID,
							   ObjectIdGetDatum(object)))
		return;
	show_in_dumps(catalog, object);
	performDeletion(&address, DROP_CASCADE,
					PERFORM_DELETION_INTERNAL | PERFORM_DELETION_QUIETLY |
						PERFORM_DELETION_SKIP_EXTENSIONS);
}

static Datum
relation_options(Oid relid)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));
	bool isnull = true;
	Datum options = 0;

	if (HeapTupleIsValid(tuple))
		options = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_reloptions, &isnull);
	return isnull ? (Datum) 0 : options;
}

static Oid
create_heap(const char *name, const char *schema_name, Oid owner, Oid tablespace,
			TupleDesc desc, Datum options, Datum toast_options)
{
	Oid schema = get_namespace_oid(schema_name, false);
	DefElem *unvacuumed =
		makeDefElem("autovacuum_enabled", (Node *) makeString("false"), -1);
	TupleDesc columns = CreateTupleDescCopy(desc); /* without constraints and defaults */
	Oid relid = heap_create_with_catalog(
		ChooseRelationName(name, NULL, "work", schema, false), schema, tablespace,
		InvalidOid, InvalidOid, InvalidOid, owner, HEAP_TABLE_AM_OID, columns, NIL,
		RELKIND_RELATION, RELPERSISTENCE_PERMANENT, false, false, ONCOMMIT_NOOP,
		transformRelOptions(options, list_make1(unvacuumed), NULL, NULL, false, false),
		false, false, true, InvalidOid, NULL);

	CommandCounterIncrement();
	NewHeapCreateToastTable(relid, toast_options, AccessExclusiveLock, InvalidOid);
	hide_from_dumps(RelationRelationId, relid);
	return relid;
}

/*
 * A table that can take a leaf's place, dropped columns and all.  It has the same
 * owner, since index expressions run as the table's owner, and so it lives in a
 * schema where that owner cannot get at it.
 */
Oid
work_table_create_like(Oid leaf, const char *name)
{
	Relation rel = table_open(leaf, AccessShareLock);
	bool is_heap = rel->rd_rel->relam == HEAP_TABLE_AM_OID;
	Oid relid = create_heap(name, "bulkload_work", rel->rd_rel->relowner,
							rel->rd_rel->reltablespace, rel->rd_att,
							is_heap ? relation_options(leaf) : (Datum) 0,
							relation_options(rel->rd_rel->reltoastrelid));

	table_close(rel, NoLock);
	return relid;
}

/* ANALYZE would run the code of a user's type as the table's owner, a superuser. */
void
work_table_forgo_statistics(Oid relid, TupleDesc desc)
{
	List *commands = NIL;

	for (int i = 0; i < desc->natts; i++)
		if (TupleDescAttr(desc, i)->atttypid >= FirstGenbkiObjectId)
			commands = lappend(
				commands,
				psprintf("ALTER %s SET STATISTICS 0",
						 quote_identifier(NameStr(TupleDescAttr(desc, i)->attname))));
	if (commands != NIL)
		sql_command(psprintf("ALTER TABLE %s %s", relation_name(relid),
							 names_join(commands, ", ")));
}

/* A table that the current role can read, and only read, in the statements of its job. */
Oid
work_table_create_staging(TupleDesc desc, Oid tablespace, const char *name)
{
	const char *reader = quote_identifier(GetUserNameFromId(GetUserId(), false));
	Oid relid =
		create_heap(name, "bulkload", BOOTSTRAP_SUPERUSERID, tablespace, desc, 0, 0);
	Scope scope = scope_enter(BOOTSTRAP_SUPERUSERID);

	scope_set("search_path", "pg_catalog, pg_temp");
	work_table_forgo_statistics(relid, desc);
	sql_command(psprintf("GRANT SELECT ON %s TO %s", relation_name(relid), reader));
	scope_leave(scope);

	/* pg_dump would take the GRANT along without the table, and no restore would work. */
	CommandCounterIncrement();
	recordExtObjInitPriv(relid, RelationRelationId);
	return relid;
}

Oid
work_table_filenode(Oid relid)
{
	Relation rel = table_open(relid, AccessShareLock);
	Oid filenode = rel->rd_rel->relfilenode;

	table_close(rel, NoLock);
	return filenode;
}

/* A database-wide VACUUM FULL moves the rows, and what we know of its pages is void. */
Relation
work_table_open(Oid relid, Oid filenode, LOCKMODE lockmode)
{
	Relation work = try_table_open(relid, lockmode);

	if (work == NULL || work->rd_rel->relfilenode != filenode)
		ereport(ERROR, errcode(ERRCODE_WORK_TABLE_LOST),
				errmsg("a work table was rewritten or dropped"));
	return work;
}

/* Tuples of any other layout would be garbage there. */
void
work_table_check_layout(Relation work, TupleDesc desc)
{
	bool same = work->rd_att->natts == desc->natts;

	for (int i = 0; same && i < desc->natts; i++)
		same = TupleDescAttr(work->rd_att, i)->atttypid ==
				   TupleDescAttr(desc, i)->atttypid &&
			   namestrcmp(&TupleDescAttr(work->rd_att, i)->attname,
						  NameStr(TupleDescAttr(desc, i)->attname)) == 0;
	if (!same)
		ereport(ERROR, errcode(ERRCODE_WORK_TABLE_LOST),
				errmsg("a work table no longer has the columns that are being loaded"));
}
