/*
 * btree_writer.h
 *		Writing a new unique B-tree from tuples that come in order.
 */
#ifndef BULKLOAD_BTREE_WRITER_H
#define BULKLOAD_BTREE_WRITER_H

#include "access/itup.h"
#include "utils/relcache.h"

typedef struct BtreeWriter BtreeWriter;

extern BtreeWriter *btree_writer_begin(Relation index);
extern void btree_writer_add(BtreeWriter *writer, IndexTuple tuple);
extern void btree_writer_finish(BtreeWriter *writer);

#endif
