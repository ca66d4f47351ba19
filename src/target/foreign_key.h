/*
 * foreign_key.h
 *		Checking foreign keys against rows that are not published yet.
 */
#ifndef BULKLOAD_FOREIGN_KEY_H
#define BULKLOAD_FOREIGN_KEY_H

#include "nodes/pg_list.h"

#include "target/bad_row.h"

typedef struct ForeignKey
{
	Oid oid;
	bool is_valid;
	List *referencing; /* leaves */
	List *referenced;
} ForeignKey;

extern ForeignKey *foreign_key_get(Oid constraint);
extern List *foreign_keys_touching(const List *leaves);
extern void foreign_key_check(Oid constraint, const List *referencing,
							  const List *referenced, BadRowSink *sink, int64 tolerated);

#endif
