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
#include "catalog/pg_constraint.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "commands/schemacmds.h"
#include "commands/tablecmds.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "compat.h"
#include "target/draft.h"
#include "target/work_table.h"
#include "util/fault.h"
#include "util/json.h"
#include "util/names.h"
#include "util/sql.h"

typedef struct Draft
{
	Blueprint *blueprint;
	const char *name;
	const char *schema; /* the draft's own */
	Oid final_schema;	/* invalid if that is missing too */
	bool keeps_names;
} Draft;

typedef struct Command
{
	NodeTag kind;
	const char *sql;
} Command;

void
draft_check_rights(const char *schema)
{
	Oid existing = get_namespace_oid(schema, true);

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
}

static void
run_command(void *argument)
{
	const Command *command = argument;

	sql_parse_one(command->sql, command->kind, "a definition from the source");
	sql_command(command->sql);
}

/* For what may need a function or a column that is not here: returns why it failed. */
static char *
try_call(void (*function)(void *), void *argument, const char *what)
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
	return draft->keeps_names &&
		   !OidIsValid(get_relname_relid(name, draft->final_schema));
}

static const char *
serial_type(const BlueprintColumn *column)
{
	static const char *const types[][2] = {
		{"smallint", "smallserial"}, {"integer", "serial"}, {"bigint", "bigserial"}};

	for (size_t i = 0; column->is_serial && column->not_null && i < lengthof(types); i++)
		if (strcmp(column->type, types[i][0]) == 0)
			return types[i][1];
	return column->type;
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
		columns = lappend(
			columns, psprintf("%s %s%s", quote_identifier(column->remote_name),
							  serial_type(column), column->not_null ? " NOT NULL" : ""));

	foreach_ptr (BlueprintTable, table, draft->blueprint->tables)
	{
		Command command = {T_CreateStmt};
		const char *name = table->parent ? table->name : draft->name;

		if (table->parent != NULL && !can_keep_name(draft, name))
			name =
				ChooseRelationName(draft->name, name, "part", draft->final_schema, false);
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
			  try_call(run_command, &command, psprintf("index \"%s\"", index->name)));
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
		if (column->identity != NULL)
		{
			Command command = {T_AlterTableStmt,
							   psprintf("ALTER TABLE %s ALTER %s ADD %s", table,
										quote_identifier(column->name),
										column->identity)};

			leave_out(draft, try_call(run_command, &command, "identity"));
		}
}

static void
create_all(Draft *draft)
{
	BlueprintTable *root = linitial(draft->blueprint->tables);
	char *failure =
		root->partition_key ? try_call(create_tables, draft, "partitioning") : NULL;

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

/* Create what will be schema.name; returns it, and its present schema in *draft_schema.
 */
Oid
draft_create(Blueprint *blueprint, const char *schema, const char *name,
			 const char *draft_name, Oid *draft_schema)
{
	const BlueprintTable *root = linitial(blueprint->tables);
	Draft draft = {blueprint, name, draft_name, get_namespace_oid(schema, true),
				   strcmp(root->name, name) == 0};
	Scope scope;

	draft_check_rights(schema);
	*draft_schema = NamespaceCreate(draft_name, GetUserId(), true);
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

/* Move a draft into place, creating the schema if need be. */
void
draft_publish(Oid target, const char *schema_name)
{
	Oid draft_schema = get_rel_namespace(target);
	List *relids = draft_relations(draft_schema);
	ObjectAddresses *moved = new_object_addresses();
	Oid schema;

	draft_check_rights(schema_name);
	if (!OidIsValid(get_namespace_oid(schema_name, true)))
		sql_command(psprintf("CREATE SCHEMA %s", quote_identifier(schema_name)));
	schema = get_namespace_oid(schema_name, false);

	foreach_oid (relid, find_all_inheritors(target, AccessExclusiveLock, NULL))
	{
		Relation rel = table_open(relid, NoLock);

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

/* To a published table; "referenced" is invalid if it is not in the job.  Returns a
 * failure. */
char *
draft_add_foreign_key(Oid target, const char *name, Jsonb *clause, Oid referenced)
{
	char *what = psprintf("foreign key \"%s\"", name);
	Command command = {T_AlterTableStmt};
	Scope scope;
	char *failure;

	if (!OidIsValid(referenced))
		return psprintf("%s (its other table is not in the job)", what);
	if (OidIsValid(get_relation_constraint_oid(target, name, true)))
		return NULL;

	command.sql = psprintf("ALTER TABLE %s ADD CONSTRAINT %s %s REFERENCES %s%s",
						   relation_name(target), quote_identifier(name),
						   json_text(clause, "columns"), relation_name(referenced),
						   json_text(clause, "rest"));
	scope = scope_enter_portable();
	failure = try_call(run_command, &command, what);
	scope_leave(scope);
	return failure;
}
