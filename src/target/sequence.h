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
	Oid table; /* the target, or a partition with a sequence of its own */
	char *column;
	char *key;	   /* both, as a name to store its position under */
	bool is_plain; /* the column holds the sequence's numbers as they come */
} Feed;

extern List *sequence_feeds(Oid target);
extern void sequence_check_rights(Oid target);
extern char *sequence_position(const Feed *feed, Oid owner, const List *work_tables,
							   const char *source_position);
extern bool sequence_is_behind(Oid sequence, int64 position);
extern void sequence_advance(Oid sequence, int64 position);

#endif
