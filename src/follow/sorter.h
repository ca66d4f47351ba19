/*
 * sorter.h
 *		Sorting the stream's messages into the spool, by the job's tables.
 */
#ifndef BULKLOAD_SORTER_H
#define BULKLOAD_SORTER_H

#include "follow/spool.h"
#include "source/connection.h"

typedef struct Sorter
{
	Spool *spool;
	bool in_transaction;
	XLogRecPtr position; /* all that committed before this is in the spool, or not ours */

	/* of the open batch */
	bool needs_care; /* nothing may be reordered within it or around it */
	TimestampTz first_commit_at;

	struct SorterState *state;
} Sorter;

extern Sorter *sorter_create(const List *tables, Source *source, XLogRecPtr position);
extern void sorter_take(Sorter *sorter, const char *data, int length, uint64 committed);
extern void sorter_close_batch(Sorter *sorter);

#endif
