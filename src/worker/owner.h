/*
 * owner.h
 *		Who may run loads.
 */
#ifndef BULKLOAD_OWNER_H
#define BULKLOAD_OWNER_H

extern ErrorData *owner_obstacle(Oid role);
extern void owner_check(Oid role);

#endif
