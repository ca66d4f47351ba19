/*
 * snapshot.h
 *		Exporting a source's snapshot, and comparing it with an earlier one.
 */
#ifndef BULKLOAD_SOURCE_SNAPSHOT_H
#define BULKLOAD_SOURCE_SNAPSHOT_H

#include "nodes/pg_list.h"

#include "source/range.h"

struct Source;

typedef struct SourceSnapshot
{
	char *name;
	int64 oldest_xid; /* every transaction below this one had ended */
	int64 next_xid;
	int64 lsn;
	char *system_id;   /* empty if the source would not tell these things */
	int64 timeline;	   /* 0 on a standby */
	char *incarnation; /* changes when the source crashes */
	bool flushed;	   /* no crash can undo a commit that the snapshot sees */
} SourceSnapshot;

extern void snapshot_lock_tables(struct Source *source, const List *names);
extern SourceSnapshot *snapshot_export(struct Source *source);
extern bool snapshot_check_flushed(struct Source *source, SourceSnapshot *snapshot);

extern const char *snapshot_break(const SourceSnapshot *old, const SourceSnapshot *new);
extern char *snapshot_unseen_condition(const SourceSnapshot *old);
extern bool snapshot_prove(struct Source *source, const Range *range,
						   const SourceSnapshot *old, int64 old_rows);

#endif
