/*
 * visit.h
 *		Functions that return rows about each table of a job, and ask its source.
 */
#ifndef BULKLOAD_VISIT_H
#define BULKLOAD_VISIT_H

#include "funcapi.h"

#include "catalog/table.h"
#include "source/connection.h"

/* "source" is NULL for a table that is read through its wrapper. */
typedef void TableVisitor(const Job *job, const JobTable *table, Source *source,
						  ReturnSetInfo *result);

extern Datum visit_tables(FunctionCallInfo fcinfo, const char *purpose,
						  TableVisitor *visitor);

#endif
