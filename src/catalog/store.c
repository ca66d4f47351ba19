/*
 * store.c
 *		Running statements on our own tables.
 *
 * Jobs run as their owners, who have no rights on these tables, so rights are
 * raised here, around fixed statements only.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "catalog/pg_extension.h"
#include "commands/extension.h"
#include "utils/inval.h"

#include "catalog/store.h"
#include "compat.h"

List *
catalog_run(const char *sql, const SqlArg *args, int nargs)
{
	Scope scope = scope_enter(BOOTSTRAP_SUPERUSERID);
	List *rows;

	scope_set("search_path", "pg_catalog, pg_temp");

	/* A plan made while the queue is small has to suit it when it is large. */
	scope_set("enable_seqscan", "off");
	scope_set("enable_bitmapscan", "off");
	scope_set("jit", "off");

	rows = sql_run_kept(sql, args, nargs);
	scope_leave(scope);
	return rows;
}

Row *
catalog_first(const List *rows)
{
	return rows == NIL ? NULL : linitial(rows);
}

/* The position of a stored word in a NULL-terminated array; -1 for NULL. */
int
catalog_enum(const char *const *names, const char *name)
{
	if (name == NULL)
		return -1;
	for (int i = 0; names[i] != NULL; i++)
		if (strcmp(names[i], name) == 0)
			return i;
	elog(ERROR, "unrecognized value \"%s\" in the bulkload catalog", name);
}

/*
 * Keep the extension from being dropped until the transaction ends.  DROP
 * EXTENSION locks the extension before its tables, so taking this lock first
 * rules out a deadlock with it.
 */
CatalogStatus
catalog_lock(bool wait)
{
	Oid extension = get_extension_oid("bulkload", true);
	LOCKTAG tag;

	if (!OidIsValid(extension))
		return CATALOG_MISSING;
	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, ExtensionRelationId, extension, 0);
	if (LockAcquire(&tag, AccessShareLock, false, !wait) == LOCKACQUIRE_NOT_AVAIL)
		return CATALOG_BEING_DROPPED;
	AcceptInvalidationMessages();
	return get_extension_oid("bulkload", true) == extension ? CATALOG_READY :
															  CATALOG_MISSING;
}
