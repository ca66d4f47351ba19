/*
 * foreign.c
 *		What a foreign table's definition says about its source.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "utils/builtins.h"

#include "compat.h"
#include "source/foreign.h"
#include "util/sql.h"

Wrapper
foreign_wrapper(Oid server)
{
	Oid handler = GetForeignDataWrapper(GetForeignServer(server)->fdwid)->fdwhandler;
	const char *name = OidIsValid(handler) ? get_func_name(handler) : "";

	if (strcmp(name, "postgres_fdw_handler") == 0)
		return WRAPPER_POSTGRES;
	return strcmp(name, "mysql_fdw_handler") == 0 ? WRAPPER_MYSQL : WRAPPER_OTHER;
}

char *
foreign_option(const List *options, const char *name)
{
	foreach_ptr (DefElem, option, options)
		if (strcmp(option->defname, name) == 0)
			return defGetString(option);
	return NULL;
}

char *
foreign_remote_schema(Oid relid)
{
	char *name = foreign_option(GetForeignTable(relid)->options, "schema_name");

	return name ? name : get_namespace_name(get_rel_namespace(relid));
}

char *
foreign_remote_table(Oid relid)
{
	char *name = foreign_option(GetForeignTable(relid)->options, "table_name");

	return name ? name : get_rel_name(relid);
}

char *
foreign_remote_name(Oid relid)
{
	return psprintf("%s.%s", remote_quote(foreign_remote_schema(relid)),
					remote_quote(foreign_remote_table(relid)));
}

char *
foreign_remote_column(Relation foreign, int attnum)
{
	char *name = foreign_option(
		GetForeignColumnOptions(RelationGetRelid(foreign), (AttrNumber) attnum),
		"column_name");

	return name ? name : NameStr(TupleDescAttr(foreign->rd_att, attnum - 1)->attname);
}

/* We read past the wrapper, so the check that it would get is ours to make. */
void
foreign_check_readable(Oid relid)
{
	/* This checks USAGE on its schema. */
	(void) LookupExplicitNamespace(get_namespace_name(get_rel_namespace(relid)), false);
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ALL) !=
			ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for foreign table %s", relation_label(relid)),
				errhint("A load needs SELECT on all of its source's columns."));
}

/* For arguments that reach further into the source than its foreign table does. */
void
foreign_check_server_usage(Oid server, const char *argument)
{
	if (object_aclcheck(ForeignServerRelationId, server, GetUserId(), ACL_USAGE) !=
		ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for foreign server %s",
					   GetForeignServer(server)->servername),
				errhint("The argument \"%s\" needs USAGE on the server.", argument));
}

/* Always in quotes: the source's keywords are not this server's. */
char *
remote_quote(const char *name)
{
	const char *quoted = quote_identifier(name);

	return quoted == name ? psprintf("\"%s\"", name) : unconstify(char *, quoted);
}
