/*
 * owner.h
 *		Who may run loads.
 */
#ifndef BULKLOAD_OWNER_H
#define BULKLOAD_OWNER_H

#include "catalog/table.h"

extern ErrorData *owner_obstacle(Oid role);
extern void owner_check_grant(Oid role);
extern void owner_check(Oid role);
extern void owner_check_source(const JobTable *table);
extern void owner_check_job(const Job *job);

#endif
