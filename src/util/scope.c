/*
 * scope.c
 *		Stretches of code with their own role and settings.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "util/scope.h"

/*
 * Act as "role" in a restricted operation, so that no code that runs can leave
 * work or settings behind for the role that follows.
 */
Scope
scope_enter(Oid role)
{
	Scope scope;

	GetUserIdAndSecContext(&scope.user, &scope.security_context);
	SetUserIdAndSecContext(role, scope.security_context | SECURITY_LOCAL_USERID_CHANGE |
									 SECURITY_RESTRICTED_OPERATION);
	scope.guc_level = NewGUCNestLevel();
	return scope;
}

/* Stay the same role, but write values and names as any server reads them. */
Scope
scope_enter_portable(void)
{
	Scope scope = scope_enter(GetUserId());

	scope_set("search_path", "pg_catalog, pg_temp");
	scope_set("DateStyle", "ISO");
	scope_set("IntervalStyle", "postgres");
	scope_set("extra_float_digits", "3");
	scope_set("standard_conforming_strings", "on");
	scope_set("array_nulls", "on");
	return scope;
}

void
scope_set(const char *name, const char *value)
{
	set_config_option(name, value, PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);
}

void
scope_leave(Scope scope)
{
	AtEOXact_GUC(false, scope.guc_level);
	SetUserIdAndSecContext(scope.user, scope.security_context);
}
