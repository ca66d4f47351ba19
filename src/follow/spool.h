/*
 * spool.h
 *		Batches of whole source transactions, on their way from dispatcher to applier.
 */
#ifndef BULKLOAD_SPOOL_H
#define BULKLOAD_SPOOL_H

#include "follow/message.h"

/* Messages of our own. */
#define MESSAGE_CLEAR                                                                    \
	'X' /* a partition's name, then a condition for the rows to delete */
#define MESSAGE_NEW_LEAF 'L' /* laid out like MESSAGE_RELATION */

/* Flags of a record; a careful replay ignores both. */
#define RECORD_WAITS 1		/* an earlier batch changes the same row */
#define RECORD_SUPERSEDED 2 /* a later record in this batch overwrites all of it */

typedef struct Record
{
	uint32 length; /* of the message */
	int32 table_no;
	uint16 key_length; /* of what follows the message, for the writer's own use */
	uint16 flags;
	char message[FLEXIBLE_ARRAY_MEMBER];
} Record;

#define record_size(record)                                                              \
	INTALIGN(offsetof(Record, message) + (Size) (record)->length + (record)->key_length)
#define record_next(record)                                                              \
	((const Record *) ((const char *) (record) + record_size(record)))

typedef struct Spool Spool;

/* for the dispatcher */
extern Spool *spool_create(void);
extern void spool_add(Spool *spool, int table_no, const char *message, int length);
extern void spool_add_change(Spool *spool, int table_no, const SentRelation *relation,
							 const char *message, int length, uint64 committed);
extern uint64 spool_number(const Spool *spool);
extern int64 spool_size(const Spool *spool);
extern void spool_close_batch(Spool *spool);

/* for an applier */
typedef struct SpooledBatch
{
	const Record *first;
	const Record *end;
} SpooledBatch;

extern SpooledBatch spool_take_batch(int dispatcher_pid, uint64 number);
extern void spool_release_batch(SpooledBatch batch);

#endif
