/*
 * router.c
 *		Finding a row's partition, outside any INSERT.
 */
#include "postgres.h"

#include "access/table.h"
#include "executor/execPartition.h"
#include "foreign/fdwapi.h"
#include "utils/resowner.h"

#include "compat.h"
#include "target/router.h"

struct Router
{
	ModifyTableState *modify; /* as much of one as routing looks at */
	PartitionTupleRouting *routing;
	ResourceOwner resources;
};

/*
 * Routing would have a foreign partition's wrapper begin an insert, at which postgres_fdw
 * connects and mysql_fdw refuses.  But it takes a result relation of the statement as it
 * is, so we make one for each, without those callbacks.
 */
static void
add_foreign_partition(ModifyTableState *modify, Oid leaf)
{
	ResultRelInfo *info = &modify->resultRelInfo[modify->mt_nrels++];

	InitResultRelInfo(info, table_open(leaf, RowExclusiveLock), 0,
					  modify->rootResultRelInfo, 0);
	info->ri_FdwRoutine->BeginForeignInsert = NULL;
	info->ri_FdwRoutine->GetForeignModifyBatchSize = NULL;
	info->ri_FdwRoutine->EndForeignInsert = NULL;
}

/* "estate" is from executor_state_for(root).  Nothing can go into "foreign_leaves". */
Router *
router_begin(Relation root, const List *foreign_leaves, EState *estate)
{
	Router *router = palloc(sizeof(Router));
	ResultRelInfo *info =
		palloc(sizeof(ResultRelInfo) * (1 + list_length(foreign_leaves)));

	InitResultRelInfo(info, root, 1, NULL, 0);
	router->modify = makeNode(ModifyTableState);
	router->modify->ps.state = estate;
	router->modify->operation = CMD_INSERT;
	router->modify->mt_nrels = 1;
	router->modify->resultRelInfo = info;
	router->modify->rootResultRelInfo = info;
	foreach_oid (leaf, foreign_leaves)
		add_foreign_partition(router->modify, leaf);
	router->routing = ExecSetupPartitionTupleRouting(estate, root);
	router->resources = CurrentResourceOwner;
	return router;
}

/* Partitions stay open, even if this row's subtransaction is rolled back. */
ResultRelInfo *
router_find(Router *router, TupleTableSlot *row)
{
	ResourceOwner resources = CurrentResourceOwner;
	ResultRelInfo *leaf;

	CurrentResourceOwner = router->resources;
	leaf = ExecFindPartition(router->modify, router->modify->rootResultRelInfo,
							 router->routing, row, router->modify->ps.state);
	CurrentResourceOwner = resources;
	return leaf;
}

void
router_end(Router *router)
{
	ExecCleanupTupleRouting(router->modify, router->routing);
	for (int i = 1; i < router->modify->mt_nrels; i++)
		table_close(router->modify->resultRelInfo[i].ri_RelationDesc, NoLock);
}
