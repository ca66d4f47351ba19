/*
 * snapshot.h
 *		The snapshots that a job has read under, one per server and epoch.
 */
#ifndef BULKLOAD_CATALOG_SNAPSHOT_H
#define BULKLOAD_CATALOG_SNAPSHOT_H

#include "source/snapshot.h"

#define LATEST_EPOCH 0

extern void snapshot_save(int64 job_id, Oid server, int epoch,
						  const SourceSnapshot *snapshot);
extern SourceSnapshot *snapshot_get(int64 job_id, Oid server, int epoch);

#endif
