/*
 * compress.h
 *		Compressing a row's long values before the server's TOAST code sees them.
 */
#ifndef BULKLOAD_COMPRESS_H
#define BULKLOAD_COMPRESS_H

#include "access/htup.h"
#include "utils/relcache.h"

extern HeapTuple compress_long_values(Relation work, HeapTuple tuple);

#endif
