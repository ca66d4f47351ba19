/*
 * router.c
 *		Finding a row's partition, outside any INSERT.
 */
#include "postgres.h"

#include "executor/execPartition.h"
#include "utils/resowner.h"

#include "compat.h"
#include "target/router.h"

struct Router
{
	ModifyTableState *modify; /* as much of one as routing looks at */
	PartitionTupleRouting *routing;
	ResourceOwner resources;
};

/* "estate" is from executor_state_for(root). */
Router *
router_begin(Relation root, EState *estate)
{
	Router *router = palloc(sizeof(Router));
	ResultRelInfo *info = makeNode(ResultRelInfo);

	InitResultRelInfo(info, root, 1, NULL, 0);
	router->modify = makeNode(ModifyTableState);
	router->modify->ps.state = estate;
	router->modify->operation = CMD_INSERT;
	router->modify->mt_nrels = 1;
	router->modify->resultRelInfo = info;
	router->modify->rootResultRelInfo = info;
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
}
