/*
 * visit.h
 *		Functions that return rows about each table of a job, and ask its source.
 */
#ifndef BULKLOAD_VISIT_H
#define BULKLOAD_VISIT_H

#include "funcapi.h"

#include "catalog/table.h"
#include "source/connection.h"

typedef struct Visit
{
	const Job *job;
	const JobTable *table; /* with the OIDs that its names have now */
	Source *source;		   /* NULL for a table that is read through its wrapper */
	Oid caller;
	ReturnSetInfo *result;
} Visit;

/* Runs as the job's owner. */
typedef void TableVisitor(const Visit *visit);

extern Datum visit_tables(FunctionCallInfo fcinfo, const char *purpose,
						  TableVisitor *visitor);

#endif
