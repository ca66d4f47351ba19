/*
 * columns.h
 *		Which source column goes where, and how it travels and is converted.
 */
#ifndef BULKLOAD_COLUMNS_H
#define BULKLOAD_COLUMNS_H

#include "plan/options.h"
#include "source/reader.h"
#include "target/apply.h"
#include "target/shaper.h"

/* The columns of a table's two ends, while both are open. */
typedef struct Mapping
{
	const JobTable *table;
	LoadMode mode;
	Relation foreign;
	Relation target;	 /* the foreign table stands in for one that is missing */
	AttrNumber *sources; /* per target column: the foreign table's, or 0 */
} Mapping;

/* columns.c */
extern Mapping *mapping_open(const Job *job, const JobTable *table);
extern List *mapping_column_names(Relation rel);
extern void mapping_close(Mapping *mapping);
extern RemoteColumn *mapping_remote_column(const Mapping *mapping, int attnum);
extern AttrNumber mapping_find_column(Relation rel, const char *typed,
									  const char *argument);
extern List *mapping_key(const Mapping *mapping, const Options *options, bool required);
extern void mapping_check_remote(const Mapping *mapping);

typedef struct RowPlan
{
	RowFormat format;
	RowRecipe recipe;
	bool reads_money_as_text;
} RowPlan;

/* rows.c */
extern RowPlan *rows_plan(const Mapping *mapping);
extern Statement *rows_statement(const Mapping *mapping, const RowPlan *plan);

#endif
