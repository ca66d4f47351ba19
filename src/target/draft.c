/*
 * draft.c
 *		Creating a missing target, out of sight until its job succeeds.
 *
 * The table is made by ordinary DDL, as the job's owner, in a schema of its own
 * that nobody may use afterwards.  It is loaded like any target, and publishing
 * moves it to where it belongs.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "commands/schemacmds.h"
#include "commands/tablecmds.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/draft.h"
#include "target/inspect.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/names.h"
#include "util/sql.h"

typedef struct Draft
{
	Blueprint *blueprint;
	const char *name;
	const char *schema; /* the draft's own */
	Oid schema_id;
	bool keeps_names;
} Draft;

typedef struct Command
{
	NodeTag kind;
	const char *sql;
} Command;

static Oid
type_named(const char *name, Oid schema)
{
	return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
						   ObjectIdGetDatum(schema));
}

/* May the current role create schema.name?  An array type would give way. */
void
draft_check_place(const char *schema, const char *name)
{
	Oid existing = get_namespace_oid(schema, true);
	Oid type = type_named(name, existing);

	if ((OidIsValid(existing) ?
			 object_aclcheck(NamespaceRelationId, existing, GetUserId(), ACL_CREATE) :
			 object_aclcheck(DatabaseRelationId, MyDatabaseId, GetUserId(),
							 ACL_CREATE)) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to create a table in schema \"%s\"", schema),
				errhint("Create the target first, or grant CREATE on the %s.",
						OidIsValid(existing) ? "schema" : "database"));
	if (IsReservedName(schema))
		ereport(ERROR, errcode(ERRCODE_RESERVED_NAME),
				errmsg("cannot create a target in system schema \"%s\"", schema),
				errhint("Choose another with \"target_schema\"."));
	if (OidIsValid(get_relname_relid(name, existing)))
		ereport(
			ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
			errmsg("%s was created during the load",
				   quote_qualified_identifier(schema, name)),
			errhint("Drop it and resume the job, or repeat the call to load into it."));
	if (OidIsValid(type) && !OidIsValid(get_element_type(type)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("target %s would have the name of a type",
					   quote_qualified_identifier(schema, name)),
				errhint("Name another with \"target\"."));
}

static void
run_command(void *argument)
{
	const Command *command = argument;

	sql_parse_one(command->sql, command->kind, "a definition from the source");
	sql_command(command->sql);
}

/* For what may need a function or a column that is not here: returns why it failed. */
char *
draft_try(void (*function)(void *), void *argument, const char *what)
{
	ErrorData *error = attempt_call(function, argument);

	if (error == NULL)
		return NULL;
	if (fault_kind(error) != FAULT_LASTING && fault_kind(error) != FAULT_BAD_ROW)
		ReThrowError(error);
	return psprintf("%s (%s)", what, error->message);
}

static void
leave_out(Draft *draft, char *failure)
{
	if (failure != NULL)
		draft->blueprint->left_out = lappend(draft->blueprint->left_out, failure);
}

static bool
can_keep_name(const Draft *draft, const char *name)
{
	return draft->keeps_names && !OidIsValid(get_relname_relid(name, draft->schema_id));
}

static char *
partition_clause(const BlueprintTable *table)
{
	return table->partition_key ? psprintf(" PARTITION BY %s", table->partition_key) : "";
}

static void
create_tables(void *argument)
{
	Draft *draft = argument;
	List *columns = NIL;

	foreach_ptr (BlueprintColumn, column, draft->blueprint->columns)
		columns =
			lappend(columns, psprintf("%s %s%s", quote_identifier(column->remote_name),
									  column->type, column->not_null ? " NOT NULL" : ""));

	foreach_ptr (BlueprintTable, table, draft->blueprint->tables)
	{
		Command command = {T_CreateStmt};
		const char *name = table->parent ? table->name : draft->name;

		if (table->parent != NULL && !can_keep_name(draft, name))
			name = ChooseRelationName(draft->name, name, "part", draft->schema_id, false);
		table->created_as = quote_qualified_identifier(draft->schema, name);
		command.sql = table->parent ?
						  psprintf("CREATE TABLE %s PARTITION OF %s %s%s",
								   table->created_as, table->parent->created_as,
								   table->bound, partition_clause(table)) :
						  psprintf("CREATE TABLE %s (%s)%s", table->created_as,
								   names_join(columns, ", "), partition_clause(table));
		run_command(&command);
	}
}

static void
create_index(Draft *draft, const BlueprintTable *table, const BlueprintIndex *index)
{
	const char *name =
		can_keep_name(draft, index->name) ? quote_identifier(index->name) : "";
	Command command = {T_IndexStmt, psprintf("CREATE %sINDEX %s ON %s %s",
											 index->is_unique ? "UNIQUE " : "", name,
											 table->created_as, index->clause)};

	if (index->is_constraint)
		command = (Command){T_AlterTableStmt,
							psprintf("ALTER TABLE %s ADD %s%s %s", table->created_as,
									 name[0] ? "CONSTRAINT " : "", name, index->clause)};
	leave_out(draft,
			  draft_try(run_command, &command, psprintf("index \"%s\"", index->name)));
}

static void
add_sequence(Draft *draft, const char *table, const BlueprintColumn *column)
{
	const char *name = quote_identifier(column->name);
	char *sequence = quote_qualified_identifier(
		draft->schema,
		ChooseRelationName(draft->name, column->name, "seq", draft->schema_id, false));
	Command command = {T_AlterTableStmt};

	if (column->identity != NULL)
		command.sql =
			psprintf("ALTER TABLE %s ALTER %s ADD GENERATED %s AS IDENTITY (%s)", table,
					 name, column->identity, column->sequence);
	else
	{
		run_command(
			&(Command){T_CreateSeqStmt,
					   psprintf("CREATE SEQUENCE %s AS %s %s OWNED BY %s.%s", sequence,
								column->sequence_type, column->sequence, table, name)});
		command.sql = psprintf("ALTER TABLE %s ALTER %s SET DEFAULT nextval(%s)", table,
							   name, quote_literal_cstr(sequence));
	}
	leave_out(draft, draft_try(run_command, &command,
							   psprintf("the sequence of \"%s\"", column->name)));
}

/* In two rounds, since the foreign table may have two columns trade names. */
static void
finish_columns(Draft *draft, const char *table)
{
	for (int round = 0; round < 2; round++)
		foreach_ptr (BlueprintColumn, column, draft->blueprint->columns)
		{
			const char *passing = psprintf("renamed_%s", fingerprint(column->name));

			if (strcmp(column->name, column->remote_name) != 0)
				sql_command(
					psprintf("ALTER TABLE %s RENAME %s TO %s", table,
							 round == 0 ? quote_identifier(column->remote_name) : passing,
							 round == 0 ? passing : quote_identifier(column->name)));
		}

	foreach_ptr (BlueprintColumn, column, draft->blueprint->columns)
		if (column->sequence != NULL)
			add_sequence(draft, table, column);
}

static void
create_all(Draft *draft)
{
	BlueprintTable *root = linitial(draft->blueprint->tables);
	char *failure =
		root->partition_key ? draft_try(create_tables, draft, "partitioning") : NULL;

	leave_out(draft, failure);
	if (root->partition_key == NULL || failure != NULL)
	{
		root->partition_key = NULL;
		draft->blueprint->tables = list_make1(root);
		create_tables(draft);
	}
	foreach_ptr (BlueprintTable, table, draft->blueprint->tables)
		foreach_ptr (BlueprintIndex, index, table->indexes)
			create_index(draft, table, index);
	finish_columns(draft, root->created_as);
}

/* The tables and sequences of a draft. */
static List *
draft_relations(Oid schema)
{
	Scope scope = scope_enter_portable();
	List *relids = NIL;

	foreach_ptr (
		Row, row,
		sql_select(psprintf("SELECT objid FROM pg_depend"
							" WHERE refclassid = %u AND refobjid = %u AND classid = %u",
							NamespaceRelationId, schema, RelationRelationId)))
		relids = lappend_oid(relids, row_oid(row, "objid"));
	scope_leave(scope);
	return relids;
}

/* Create what will be schema.name; for now it is in *draft_schema. */
Oid
draft_create(Blueprint *blueprint, const char *schema, const char *name,
			 const char *draft_name, Oid *draft_schema)
{
	const BlueprintTable *root = linitial(blueprint->tables);
	Draft draft = {blueprint, name, draft_name, InvalidOid,
				   strcmp(root->name, name) == 0};
	Scope scope;

	draft_check_place(schema, name);
	*draft_schema = draft.schema_id = NamespaceCreate(draft_name, GetUserId(), true);
	CommandCounterIncrement();

	scope = scope_enter_portable();
	create_all(&draft);
	scope_leave(scope);

	scope = scope_enter(BOOTSTRAP_SUPERUSERID);
	AlterSchemaOwner_oid(*draft_schema, BOOTSTRAP_SUPERUSERID);
	scope_leave(scope);
	hide_from_dumps(NamespaceRelationId, *draft_schema);
	foreach_oid (relid, draft_relations(*draft_schema))
		hide_from_dumps(RelationRelationId, relid);
	return get_relname_relid(name, *draft_schema);
}

/* Grant what ALTER DEFAULT PRIVILEGES says for the schema that it has moved to. */
static void
apply_default_privileges(Oid relid, Oid schema)
{
	Acl *acl = get_user_default_acl(
		get_rel_relkind(relid) == RELKIND_SEQUENCE ? OBJECT_SEQUENCE : OBJECT_TABLE,
		GetUserId(), schema);
	int column = Anum_pg_class_relacl;
	Datum value = PointerGetDatum(acl);
	bool isnull = false;
	Relation catalog;
	HeapTuple tuple;

	if (acl == NULL)
		return;
	catalog = table_open(RelationRelationId, RowExclusiveLock);
	tuple =
		heap_modify_tuple_by_cols(SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid)),
								  RelationGetDescr(catalog), 1, &column, &value, &isnull);
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	recordDependencyOnNewAcl(RelationRelationId, relid, 0, GetUserId(), acl);
	CommandCounterIncrement();
}

static bool
is_name_taken(const char *name, Oid schema)
{
	return OidIsValid(get_relname_relid(name, schema)) ||
		   OidIsValid(type_named(name, schema));
}

/* The name with a number after it, such that neither schema has it. */
static char *
free_name(const char *name, Oid draft_schema, Oid schema)
{
	for (int number = 1;; number++)
	{
		char *candidate = makeObjectName(name, NULL, psprintf("%d", number));

		if (!is_name_taken(candidate, draft_schema) && !is_name_taken(candidate, schema))
			return candidate;
	}
}

/* What comes with a target takes another name where its own is taken. */
static void
avoid_clash(Oid relid, Oid schema)
{
	Oid draft_schema = get_rel_namespace(relid);
	char *name = get_rel_name(relid);
	Oid type = type_named(name, schema);
	Oid array;

	/* As in CREATE TABLE, an array type gives way. */
	if (OidIsValid(type) && get_typisdefined(type))
		(void) moveArrayTypeName(type, name, schema);
	if (is_name_taken(name, schema))
	{
		RenameRelationInternal(relid, free_name(name, draft_schema, schema), true, false);
		CommandCounterIncrement();
	}

	array = get_array_type(get_rel_type_id(relid));
	if (!OidIsValid(array))
		return;
	name = NameStr(
		((Form_pg_type) GETSTRUCT(SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(array))))
			->typname);
	if (is_name_taken(name, schema))
		RenameTypeInternal(array, free_name(name, draft_schema, schema), draft_schema);
	CommandCounterIncrement();
}

/* Move a draft into place, creating the schema if need be. */
void
draft_publish(Oid target, const char *schema_name)
{
	Oid draft_schema = get_rel_namespace(target);
	List *relids = draft_relations(draft_schema);
	ObjectAddresses *moved = new_object_addresses();
	List *tables;
	Oid schema;

	draft_check_place(schema_name, get_rel_name(target));
	if (!OidIsValid(get_namespace_oid(schema_name, true)))
		sql_command(psprintf("CREATE SCHEMA %s", quote_identifier(schema_name)));
	schema = get_namespace_oid(schema_name, false);

	tables = find_all_inheritors(target, AccessExclusiveLock, NULL);
	foreach_oid (relid, relids)
		avoid_clash(relid, schema);
	foreach_oid (relid, tables)
	{
		Relation rel;

		foreach_oid (index, target_indexes(relid))
			avoid_clash(index, schema);
		rel = table_open(relid, NoLock);
		AlterTableNamespaceInternal(rel, draft_schema, schema, moved);
		table_close(rel, NoLock);
		CommandCounterIncrement();
	}
	foreach_oid (relid, relids)
	{
		show_in_dumps(RelationRelationId, relid);
		apply_default_privileges(relid, schema);
	}
	drop_hidden(NamespaceRelationId, draft_schema);
}

void
draft_drop(Oid draft_schema)
{
	foreach_oid (relid, draft_relations(draft_schema))
		show_in_dumps(RelationRelationId, relid);
	drop_hidden(NamespaceRelationId, draft_schema);
}
