/*
 * compare.h
 *		Telling whether a target's values are equal: in SQL, by index, and by image.
 */
#ifndef BULKLOAD_COMPARE_H
#define BULKLOAD_COMPARE_H

#include "access/skey.h"
#include "executor/tuptable.h"
#include "utils/datum.h"
#include "utils/relcache.h"

extern char *equality_text(const char *left, const char *right, Form_pg_attribute column);
extern void equality_keys(Relation index, ScanKey keys, int count);

/* Are two values, already extracted from their slots, stored alike?  Nulls are. */
static inline bool
same_image(const TupleTableSlot *one, int i, const TupleTableSlot *other, int j)
{
	Form_pg_attribute column = TupleDescAttr(one->tts_tupleDescriptor, i);

	if (one->tts_isnull[i] || other->tts_isnull[j])
		return one->tts_isnull[i] == other->tts_isnull[j];
	return datum_image_eq(one->tts_values[i], other->tts_values[j], column->attbyval,
						  column->attlen);
}

#endif
