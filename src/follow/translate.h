/*
 * translate.h
 *		From the text of a streamed row to the values of its target.
 */
#ifndef BULKLOAD_TRANSLATE_H
#define BULKLOAD_TRANSLATE_H

#include "nodes/execnodes.h"

#include "catalog/table.h"
#include "follow/message.h"

typedef struct Translation
{
	const JobTable *table;
	const SentRelation *sent;
	List *identity;			/* the target's columns that tell its rows apart */
	TupleTableSlot *row;	/* the result, good until translate_reset() */
	bool *keeps;			/* per target column: the row has no value for it */
	struct Field *fields;	/* per sent column */
	ExprState **defaults;	/* per target column without one */
	ExprState *filter;		/* or NULL */
	TupleTableSlot *source; /* as the foreign table has it, for casts and filter */
	ExprContext *context;
} Translation;

extern Translation *translate_begin(const JobTable *table, const SentRelation *sent,
									Relation target);
extern void translate_reset(Translation *translation);
extern void translate_identity(Translation *translation, const SentValue *values);
extern void translate_row(Translation *translation, const SentValue *values);
extern void translate_add_defaults(Translation *translation);
extern bool translate_passes_filter(Translation *translation, const SentValue *values);
extern bool translate_lacks_values(const Translation *translation,
								   const SentValue *values, bool for_filter);
extern char *translate_describe(const Translation *translation, const SentValue *values);

#endif
