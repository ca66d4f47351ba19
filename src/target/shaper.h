/*
 * shaper.h
 *		Turning a source's row into one that the target would accept.
 */
#ifndef BULKLOAD_SHAPER_H
#define BULKLOAD_SHAPER_H

#include "nodes/execnodes.h"

/* The expressions' Vars refer to the input's columns. */
typedef struct RowRecipe
{
	TupleDesc input;
	TupleDesc output;
	Expr **values; /* one per output column; NULL for a NULL */
	Expr *filter;  /* or NULL */
} RowRecipe;

typedef struct Shaper Shaper;

extern Shaper *shaper_begin(const RowRecipe *recipe, Relation target);
extern bool shaper_can_pass(const Shaper *shaper, HeapTuple tuple);
extern HeapTuple shaper_shape(Shaper *shaper, HeapTuple tuple, Relation *leaf);
extern const char *shaper_failed_column(const Shaper *shaper);
extern bool shaper_has_side_effects(const Shaper *shaper);
extern void shaper_end(Shaper *shaper);

extern void spare_unvalidated_checks(ResultRelInfo *info, EState *estate);

#endif
