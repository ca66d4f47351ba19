/*
 * visit.c
 *		Functions that return rows about each table of a job, and ask its source.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "foreign/foreign.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/regproc.h"
#include "utils/syscache.h"

#include "api/access.h"
#include "api/visit.h"
#include "compat.h"
#include "source/foreign.h"
#include "util/scope.h"
#include "worker/owner.h"

/* The tables may have been made again, or the job restored from a dump. */
static void
find_by_name(JobTable *table)
{
	List *source = stringToQualifiedNameList(table->source_name, NULL);

	table->source = RangeVarGetRelid(makeRangeVarFromNameList(source), NoLock, true);
	if (get_rel_relkind(table->source) != RELKIND_FOREIGN_TABLE ||
		strcmp(foreign_remote_name(table->source), table->remote_name) != 0 ||
		(table->transport != TRANSPORT_FDW &&
		 foreign_wrapper(GetForeignTable(table->source)->serverid) != WRAPPER_POSTGRES))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("there is no longer a foreign table %s for %s", table->source_name,
					   table->remote_name),
				errhint("Import it again, under that name."));
	table->server = GetForeignTable(table->source)->serverid;
	table->target = get_relname_relid(table->target_name,
									  get_namespace_oid(table->target_schema, true));
}

/* Under another name than the job's own sessions, which a new leader ends. */
static Source *
begin_session(const Job *job, Oid server, const char *purpose)
{
	Source *source = source_connect(
		server, psprintf("bulkload %s job " INT64_FORMAT, purpose, job->id));

	source_begin(source, NULL, 0);
	return source;
}

/*
 * Each server is read under one snapshot, and as the job's owner if that role still
 * exists.  The filter is the owner's code, and the caller may be a superuser.
 */
Datum
visit_tables(FunctionCallInfo fcinfo, const char *purpose, TableVisitor *visitor)
{
	Job *job = access_job(fcinfo);
	Visit visit = {.job = job,
				   .caller = GetUserId(),
				   .result = (ReturnSetInfo *) fcinfo->resultinfo};
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "bulkload visit",
												  ALLOCSET_DEFAULT_SIZES);
	bool has_owner = SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(job->owner));
	Scope scope = scope_enter(has_owner ? job->owner : visit.caller);
	List *sources = NIL;

	(void) access_quote_plainly();
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr (JobTable, table, table_list(job->id))
	{
		MemoryContext old;

		find_by_name(table);
		owner_check_source(table);
		visit.table = table;
		visit.source = NULL;
		if (table->transport != TRANSPORT_FDW &&
			(visit.source = source_find(sources, table->server)) == NULL)
		{
			visit.source = begin_session(job, table->server, purpose);
			sources = lappend(sources, visit.source);
		}

		old = MemoryContextSwitchTo(scratch);
		visitor(&visit);
		MemoryContextSwitchTo(old);
		MemoryContextReset(scratch);
	}
	foreach_ptr (Source, source, sources)
		source_close(source);
	scope_leave(scope);
	PG_RETURN_VOID();
}
