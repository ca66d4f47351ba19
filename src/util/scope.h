/*
 * scope.h
 *		Stretches of code with their own role and settings.
 */
#ifndef BULKLOAD_SCOPE_H
#define BULKLOAD_SCOPE_H

/* What to go back to.  An error ends a scope too. */
typedef struct Scope
{
	Oid user;
	int security_context;
	int guc_level;
} Scope;

extern Scope scope_enter(Oid role);
extern Scope scope_enter_portable(void);
extern void scope_set(const char *name, const char *value);
extern void scope_leave(Scope scope);

#endif
