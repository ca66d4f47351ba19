/*
 * counts.h
 *		What applying rows did to a target.
 */
#ifndef BULKLOAD_COUNTS_H
#define BULKLOAD_COUNTS_H

typedef struct ApplyCounts
{
	int64 inserted;
	int64 updated;
	int64 deleted;
} ApplyCounts;

#endif
