/*
 * vacuum.h
 *		Keeping VACUUM FULL away from work tables.
 */
#ifndef BULKLOAD_VACUUM_H
#define BULKLOAD_VACUUM_H

extern void vacuum_hook_install(void);

#endif
