/*
 * draft.h
 *		Creating a missing target, out of sight until its job succeeds.
 */
#ifndef BULKLOAD_DRAFT_H
#define BULKLOAD_DRAFT_H

#include "target/blueprint.h"

extern void draft_check_rights(const char *schema);
extern Oid draft_create(Blueprint *blueprint, const char *schema, const char *name,
						const char *draft_name, Oid *draft_schema);
extern void draft_publish(Oid target, const char *schema);
extern void draft_drop(Oid draft_schema);
extern char *draft_add_foreign_key(Oid target, const char *name, Jsonb *clause,
								   Oid referenced);

#endif
