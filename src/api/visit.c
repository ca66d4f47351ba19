/*
 * visit.c
 *		Functions that return rows about each table of a job, and ask its source.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "api/access.h"
#include "api/visit.h"
#include "compat.h"
#include "source/foreign.h"
#include "util/sql.h"

/* The job may be old, or come from a dump, where its OIDs meant other tables. */
static void
check_source(const JobTable *table)
{
	if (get_rel_relkind(table->source) != RELKIND_FOREIGN_TABLE ||
		strcmp(relation_name(table->source), table->source_name) != 0 ||
		strcmp(foreign_remote_name(table->source), table->remote_name) != 0 ||
		GetForeignTable(table->source)->serverid != table->server)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("foreign table %s is no longer the one that the job read",
					   table->source_name),
				errhint("It has been dropped, renamed or altered since."));
	foreign_check_readable(table->source);
}

/* Each server is read under one snapshot, as the current role. */
Datum
visit_tables(FunctionCallInfo fcinfo, const char *purpose, TableVisitor *visitor)
{
	Job *job = access_job(fcinfo);
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "bulkload visit",
												  ALLOCSET_DEFAULT_SIZES);
	int guc_level = access_quote_plainly();
	List *sources = NIL;

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr (JobTable, table, table_list(job->id))
	{
		Source *source = NULL;
		MemoryContext old;

		check_source(table);
		if (table->transport != TRANSPORT_FDW &&
			(source = source_find(sources, table->server)) == NULL)
		{
			/* Under another name than the job's own sessions, which a new leader ends. */
			source =
				source_connect(table->server, psprintf("bulkload %s job " INT64_FORMAT,
													   purpose, job->id));
			source_begin(source, NULL, 0);
			sources = lappend(sources, source);
		}

		old = MemoryContextSwitchTo(scratch);
		visitor(job, table, source, (ReturnSetInfo *) fcinfo->resultinfo);
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	}
	foreach_ptr (Source, source, sources)
		source_close(source);
	AtEOXact_GUC(true, guc_level);
	PG_RETURN_VOID();
}
