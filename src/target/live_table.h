/*
 * live_table.h
 *		A target that is open for changes to single rows.
 */
#ifndef BULKLOAD_LIVE_TABLE_H
#define BULKLOAD_LIVE_TABLE_H

#include "executor/tuptable.h"
#include "utils/relcache.h"

typedef struct LiveTable LiveTable;

/* Rows are in the layout of the root.  It lasts as long as its memory context. */
struct LiveTable
{
	Relation root;
	bool fires; /* a leaf that was used so far has triggers of the user's */

	void (*insert)(LiveTable *table, TupleTableSlot *row);

	/*
	 * Find the row for update() or remove().  "attnums" must outlast the table.  Without
	 * "lock", changing it fails if another session gets there first.
	 */
	bool (*find)(LiveTable *table, const List *attnums, TupleTableSlot *wanted,
				 bool lock);

	/* Columns that "keeps" marks stay as they are. */
	void (*update)(LiveTable *table, TupleTableSlot *row, const bool *keeps);
	void (*remove)(LiveTable *table);
	void (*close)(LiveTable *table);
};

extern LiveTable *local_table_open(Oid target);

#endif
