/*
 * replica.h
 *		Changing single rows of a target, as logical replication does.
 */
#ifndef BULKLOAD_REPLICA_H
#define BULKLOAD_REPLICA_H

#include "nodes/execnodes.h"

/* One table or partition, open for writing. */
typedef struct Replica
{
	Relation rel;
	EState *estate;
	ResultRelInfo *info;
	bool fires; /* triggers of the user's */
	EPQState recheck;
	TupleTableSlot *slot;  /* for a row on its way in */
	TupleTableSlot *found; /* for one that is there */
} Replica;

/* replica.c */
extern Replica *replica_open(Oid relid);
extern void replica_close(Replica *replica);
extern void replica_insert(Replica *replica);
extern void replica_update(Replica *replica);
extern void replica_delete(Replica *replica);
extern void replica_fire_after_triggers(void);

/* clear.c */
extern void replica_clear(Oid leaf, const char *condition);

/* lookup.c */
typedef struct Lookup Lookup;

extern Lookup *lookup_begin(Replica *replica, const List *attnums);
extern bool lookup_find(Lookup *lookup, TupleTableSlot *wanted, bool lock);
extern void lookup_end(Lookup *lookup);

#endif
