/*
 * truncate.h
 *		Doing to a target what a TRUNCATE did to its source, or to partitions of it.
 */
#ifndef BULKLOAD_TRUNCATE_H
#define BULKLOAD_TRUNCATE_H

#include "source/connection.h"

/* A TRUNCATE of some of a source's leaves. */
typedef struct Truncation
{
	Oid root;
	List *known;  /* its leaves at that point of the stream; see origin.c */
	List *spared; /* those of them that keep their rows */
} Truncation;

extern char *truncate_condition(Source *source, Oid leaf, const Truncation *truncation);
extern void truncate_apply(Oid target, const char *partition, const char *condition);

#endif
