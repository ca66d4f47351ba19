/*
 * replay.h
 *		Applying the records of a batch to their targets.
 */
#ifndef BULKLOAD_REPLAY_H
#define BULKLOAD_REPLAY_H

#include "catalog/table.h"
#include "follow/spool.h"

typedef enum Pass
{
	PASS_INDEPENDENT, /* what no earlier batch bears on */
	PASS_WAITING,	  /* the rest, once those have committed */
	PASS_CAREFUL	  /* everything, just as the source did it */
} Pass;

typedef struct Replay
{
	const Job *job;

	/* how far it has come */
	const Record *end_of_whole; /* past the last transaction that is applied in full */
	XLogRecPtr first_lsn;
	Commit commit;
	const JobTable *table; /* of the latest change, or NULL */
	int last_table_no;
	char kind;
	int64 changes;

	struct ReplayState *state;
} Replay;

extern Replay *replay_begin(const Job *job);
extern void replay_records(Replay *replay, const Record *first, const Record *end,
						   Pass pass);
extern void replay_end(Replay *replay);
extern char *replay_operation(const Replay *replay);

#endif
