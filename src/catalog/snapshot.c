/*
 * snapshot.c
 *		The snapshots that a job has read under, one per server and epoch.
 */
#include "postgres.h"

#include "catalog/snapshot.h"
#include "catalog/store.h"

void
snapshot_save(int64 job_id, Oid server, int epoch, const SourceSnapshot *snapshot)
{
	catalog_query("INSERT INTO bulkload.snapshot"
				  " (job_id, server, epoch, name, oldest_xid, next_xid, lsn, system_id,"
				  "  timeline, incarnation, flushed)"
				  " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"
				  " ON CONFLICT (job_id, server, epoch) DO UPDATE SET flushed = $11",
				  arg_int(job_id), arg_oid(server), arg_int(epoch),
				  arg_text(snapshot->name), arg_int(snapshot->oldest_xid),
				  arg_int(snapshot->next_xid), arg_int(snapshot->lsn),
				  arg_text(snapshot->system_id), arg_int(snapshot->timeline),
				  arg_text(snapshot->incarnation), arg_bool(snapshot->flushed));
}

/* NULL if there is none. */
SourceSnapshot *
snapshot_get(int64 job_id, Oid server, int epoch)
{
	Row *row = catalog_row("SELECT * FROM bulkload.snapshot"
						   " WHERE job_id = $1 AND server = $2 AND $3 IN (epoch, 0)"
						   " ORDER BY epoch DESC LIMIT 1",
						   arg_int(job_id), arg_oid(server), arg_int(epoch));
	SourceSnapshot *snapshot;

	if (row == NULL)
		return NULL;
	snapshot = palloc(sizeof(SourceSnapshot));
	snapshot->name = row_text(row, "name");
	snapshot->oldest_xid = row_int(row, "oldest_xid");
	snapshot->next_xid = row_int(row, "next_xid");
	snapshot->lsn = row_int(row, "lsn");
	snapshot->system_id = row_text(row, "system_id");
	snapshot->timeline = row_int(row, "timeline");
	snapshot->incarnation = row_text(row, "incarnation");
	snapshot->flushed = row_bool(row, "flushed");
	return snapshot;
}
