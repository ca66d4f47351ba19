/*
 * sequence.h
 *		Moving the sequences that feed a target past its loaded values.
 */
#ifndef BULKLOAD_SEQUENCE_H
#define BULKLOAD_SEQUENCE_H

#include "nodes/pg_list.h"

typedef struct Feed
{
	Oid sequence;
	char *column;
	bool is_plain; /* the column holds the sequence's numbers as they come */
} Feed;

extern List *sequence_feeds(Oid target);
extern void sequence_check_rights(Oid target);
extern char *sequence_position(const Feed *feed, Oid owner, const List *work_tables,
							   const char *source_position);
extern bool sequence_is_behind(Oid sequence, int64 position);
extern void sequence_advance(Oid sequence, int64 position);

#endif
