/*
 * work_table.h
 *		The private tables in which rows wait until they are published or applied.
 */
#ifndef BULKLOAD_WORK_TABLE_H
#define BULKLOAD_WORK_TABLE_H

#include "access/tupdesc.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"

#include "target/bad_row.h"
#include "target/extent.h"

/* work_table.c */
extern Oid work_table_create_like(Oid leaf, const char *name);
extern Oid work_table_create_staging(TupleDesc desc, Oid tablespace, const char *name);
extern void work_table_forgo_statistics(Oid relid, TupleDesc desc);
extern Oid work_table_filenode(Oid relid);
extern Relation work_table_open(Oid relid, Oid filenode, LOCKMODE lockmode);
extern void work_table_check_layout(Relation work, TupleDesc desc);
extern void hide_from_dumps(Oid catalog, Oid object);
extern void show_in_dumps(Oid catalog, Oid object);
extern void drop_hidden(Oid catalog, Oid object);

/* seal.c */
extern void seal_work_table(Relation work, const List *extents);
extern void seal_release_toast(Relation work, const Extent *extent);

/* index.c */
extern Oid work_index_find(Oid work, Oid target_index);
extern void work_index_build(Oid work, Oid leaf, Oid target_index, const List *extents,
							 BadRowSink *sink);
extern void work_index_drop_except(Relation work, const List *target_indexes);

/* ordered_index.c */
extern bool ordered_index_may_serve(Relation index);
extern bool ordered_index_build(Relation work, Relation index, const List *extents);

/* weed.c */
extern void weed_unindexable(Relation work, Relation index, const char *name,
							 BadRowSink *sink);
extern void weed_conflicts(Relation work, Relation index, const char *name,
						   BadRowSink *sink);

/* swap.c */
extern List *swap_lock_list(Oid leaf, Oid work);
extern void swap_files(Oid leaf, Oid work);

/* refill.c */
extern bool refill_must_truncate(Oid target);
extern void refill_clear(Oid target);
extern List *refill_insert(Oid leaf, Oid work, BadRowSink *sink);
extern void refill_statement_triggers(Oid target, bool before);

#endif
