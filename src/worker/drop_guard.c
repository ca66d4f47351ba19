/*
 * drop_guard.c
 *		What happens when something is dropped from under a job.
 *
 * A job that follows has a replication slot on its source.  Without its database, the
 * extension, its foreign server or its user mapping, nothing could remove that slot, and
 * it would hold back WAL until the source's disk is full.  So these may not be dropped,
 * by name or by CASCADE.  DROP DATABASE cannot read the job's tables, which is why the
 * slots are known from shared memory.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xlog.h"
#include "catalog/objectaccess.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_user_mapping.h"
#include "commands/dbcommands.h"
#include "commands/extension.h"
#include "tcop/utility.h"
#include "utils/syscache.h"

#include "compat.h"
#include "worker/supervisor.h"

#define SURVEY_PATIENCE_MS 5000
#define SURVEY_POLL_MS 10

static object_access_hook_type next_object_access_hook;
static ProcessUtility_hook_type next_utility_hook;

static Oid
mapping_in_use(Oid role, Oid server)
{
	Oid own = GetSysCacheOid2(USERMAPPINGUSERSERVER, Anum_pg_user_mapping_oid,
							  ObjectIdGetDatum(role), ObjectIdGetDatum(server));

	return OidIsValid(own) || !OidIsValid(role) ? own :
												  mapping_in_use(InvalidOid, server);
}

static bool
slot_needs(const JobEntry *entry, const ObjectAddress *object)
{
	switch (object->classId)
	{
		case ExtensionRelationId:
			return object->objectId == get_extension_oid("bulkload", true);
		case ForeignServerRelationId:
			return object->objectId == entry->slot_server;
		case UserMappingRelationId:
			return object->objectId == mapping_in_use(entry->owner, entry->slot_server);
		default:
			return object->classId == DatabaseRelationId;
	}
}

static void
refuse_if_needed(Oid database, const ObjectAddress *object)
{
	foreach_ptr (JobEntry, entry, shared_copy_entries(database))
		if (OidIsValid(entry->slot_server) && slot_needs(entry, object))
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("job " INT64_FORMAT " has a replication slot on its source",
						   entry->job_id),
					errdetail("Without %s, nothing could remove the slot.",
							  getObjectDescription(object, false)),
					errhint("In database \"%s\", end the job with bulkload_finish() or "
							"bulkload_cancel(), and commit that first.",
							get_database_name(database)));
}

/*
 * A connected process would block DROP DATABASE, which has locked the database against
 * new ones by now.  Should the drop fail after all, the jobs resume.
 */
static void
make_way_for_drop(Oid database)
{
	LWLockAcquire(shared->lock, LW_SHARED);
	foreach_process (process)
		if (process->role != ROLE_NONE && process->database == database &&
			process->pid != 0)
			kill(process->pid, SIGTERM);
	LWLockRelease(shared->lock);
}

/* For a drop, this is called once the caller's right to it is known. */
static void
watch_access(ObjectAccessType access, Oid catalog, Oid oid, int sub_id, void *argument)
{
	ObjectAddress object = {catalog, oid};

	if (next_object_access_hook)
		next_object_access_hook(access, catalog, oid, sub_id, argument);
	if (access != OAT_DROP)
		return;

	if (catalog == ExtensionRelationId || catalog == ForeignServerRelationId ||
		catalog == UserMappingRelationId)
		refuse_if_needed(MyDatabaseId, &object);
	else if (catalog == DatabaseRelationId && oid != MyDatabaseId)
	{
		refuse_if_needed(oid, &object);
		make_way_for_drop(oid);
	}
}

static bool
may_strand_slot(const Node *statement)
{
	if (IsA(statement, DropStmt))
	{
		ObjectType type = ((const DropStmt *) statement)->removeType;

		return type == OBJECT_EXTENSION || type == OBJECT_FOREIGN_SERVER ||
			   type == OBJECT_FDW || type == OBJECT_SCHEMA;
	}
	return IsA(statement, DropdbStmt) || IsA(statement, DropUserMappingStmt) ||
		   IsA(statement, DropOwnedStmt);
}

/*
 * Just after a start, the clerk has yet to find the slots.  It has to be waited for
 * before the statement takes its locks, which would shut the clerk out.
 */
static void
watch_utility(PlannedStmt *plan, const char *text, bool read_only,
			  ProcessUtilityContext context, ParamListInfo params,
			  QueryEnvironment *environment, DestReceiver *receiver,
			  QueryCompletion *completion)
{
	if (IsUnderPostmaster && may_strand_slot(plan->utilityStmt) && !RecoveryInProgress())
		for (int waited = 0; !shared->is_surveyed && waited < SURVEY_PATIENCE_MS;
			 waited += SURVEY_POLL_MS)
			progress_sleep(SURVEY_POLL_MS);

	(next_utility_hook ? next_utility_hook : standard_ProcessUtility)(
		plan, text, read_only, context, params, environment, receiver, completion);
}

void
drop_guard_install(void)
{
	next_object_access_hook = object_access_hook;
	object_access_hook = watch_access;
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = watch_utility;
}
