/*
 * snapshot.c
 *		Exporting a source's snapshot, and comparing it with an earlier one.
 *
 * The proof: take the rows of a range that a new snapshot sees.  If each has an
 * xmin that had ended before the old snapshot, the old one saw them all.  If
 * there are also as many as it saw, it saw no others.  This needs the new
 * snapshot to continue the old one's history, which snapshot_break() decides,
 * and the table to have kept its definition and files, which is for the caller
 * to see to.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "compat.h"
#include "source/connection.h"
#include "source/snapshot.h"
#include "util/names.h"

/* age() orders transactions up to 2^31 apart; leave room for those yet to start. */
#define MAX_XID_DISTANCE (INT64CONST(1) << 30)

/*
 * To come before the snapshot: a table rewritten between the two would look
 * empty.  LOCK is one of the few statements that take no snapshot.
 */
void
snapshot_lock_tables(Source *source, const List *names)
{
	if (names != NIL)
		source_query(source, psprintf("LOCK TABLE %s IN ACCESS SHARE MODE",
									  names_join(names, ", ")));
}

SourceSnapshot *
snapshot_export(Source *source)
{
	SourceSnapshot *snapshot = palloc0(sizeof(SourceSnapshot));
	char **row = source_row(source, "SELECT pg_export_snapshot(), txid_snapshot_xmin(s),"
									"       txid_snapshot_xmax(s)"
									" FROM txid_current_snapshot() AS s");

	snapshot->name = row[0];
	snapshot->oldest_xid = pg_strtoint64(row[1]);
	snapshot->next_xid = pg_strtoint64(row[2]);
	snapshot->system_id = "";
	snapshot->incarnation = "";

	/* Crash recovery resets the statistics, even under the same postmaster. */
	row = source_try_row(
		source,
		"SELECT CASE WHEN standby THEN pg_last_wal_replay_lsn()"
		"            ELSE pg_current_wal_insert_lsn() END - '0/0',"
		"       (pg_control_system()).system_identifier,"
		"       CASE WHEN standby THEN 0"
		"            ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int8"
		"            END,"
		"       concat(pg_stat_get_bgwriter_stat_reset_time(), ' ', standby)"
		" FROM pg_is_in_recovery() AS standby");
	if (row != NULL)
	{
		snapshot->lsn = pg_strtoint64(row[0]);
		snapshot->system_id = row[1];
		snapshot->timeline = pg_strtoint64(row[2]);
		snapshot->incarnation = row[3];
		(void) snapshot_check_flushed(source, snapshot);
	}
	return snapshot;
}

/* Ask whether the source has flushed past the snapshot; true if that is news. */
bool
snapshot_check_flushed(Source *source, SourceSnapshot *snapshot)
{
	char **row;

	if (snapshot->flushed || snapshot->timeline == 0)
		return false;
	row = source_row(source, "SELECT pg_current_wal_flush_lsn() - '0/0'");
	snapshot->flushed = pg_strtoint64(row[0]) >= snapshot->lsn;
	return snapshot->flushed;
}

/* Why "new" may lack a commit that "old" saw, or NULL if it cannot. */
const char *
snapshot_break(const SourceSnapshot *old, const SourceSnapshot *new)
{
	if (old->system_id[0] == '\0' || new->system_id[0] == '\0')
		return "the source does not show its WAL position";
	if (strcmp(old->system_id, new->system_id) != 0)
		return "the source is another cluster now";
	if (old->timeline != new->timeline)
		return "the source is on another timeline or standby now";
	if (new->lsn < old->lsn || new->oldest_xid < old->oldest_xid)
		return "the source is behind where it was";
	if (!old->flushed && strcmp(old->incarnation, new->incarnation) != 0)
		return "the source may have lost asynchronous commits";
	if (new->next_xid - old->oldest_xid > MAX_XID_DISTANCE)
		return "too many transactions have passed on the source";
	return NULL;
}

/*
 * Holds for every row that "old" may not have seen.  Its list of running
 * transactions is no help in narrowing that, as it lacks subtransactions.
 */
char *
snapshot_unseen_condition(const SourceSnapshot *old)
{
	return psprintf("age(xmin) BETWEEN 0 AND (SELECT age('%u'::xid))",
					(uint32) old->oldest_xid);
}

/* Does the range hold just the rows that it held under "old"? */
bool
snapshot_prove(Source *source, const Range *range, const SourceSnapshot *old,
			   int64 old_rows)
{
	char *counts =
		psprintf("count(*), count(*) FILTER (WHERE %s)", snapshot_unseen_condition(old));
	char **row =
		source_row(source, source_isolate(range, range_select(range, counts, -1)));

	return pg_strtoint64(row[0]) == old_rows && pg_strtoint64(row[1]) == 0;
}
