/*
 * draft.h
 *		Creating a missing target, out of sight until its job succeeds.
 */
#ifndef BULKLOAD_DRAFT_H
#define BULKLOAD_DRAFT_H

#include "util/blueprint.h"

/* A foreign key of the source, and the targets of its two tables. */
typedef struct DraftKey
{
	const char *name;
	Jsonb *clause; /* see Blueprint */
	Oid referencing;
	Oid referenced;			  /* invalid if that table is not in the job */
	Jsonb *referencing_names; /* the target's name for each remote column */
	Jsonb *referenced_names;
} DraftKey;

extern void draft_check_place(const char *schema, const char *name);
extern Oid draft_create(Blueprint *blueprint, const char *schema, const char *name,
						const char *draft_name, Oid *draft_schema);
extern void draft_publish(Oid target, const char *schema);
extern void draft_drop(Oid draft_schema);
extern char *draft_try(void (*function)(void *), void *argument, const char *what);
extern char *draft_add_foreign_key(DraftKey *key);

#endif
