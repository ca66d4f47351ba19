/*
 * slot.h
 *		The replication slot and publication that a job keeps on its source.
 */
#ifndef BULKLOAD_SLOT_H
#define BULKLOAD_SLOT_H

#include "catalog/stream.h"
#include "source/connection.h"

extern void slot_publish(Source *source, const Stream *stream, const List *tables);
extern char *slot_create(Source *source, Source *sender, Stream *stream);
extern void slot_start_streaming(Source *source, Source *sender, const Stream *stream);
extern void slot_confirm(Source *sender, XLogRecPtr applied);
extern XLogRecPtr slot_source_position(Source *source);
extern int64 slot_retained_bytes(Source *source, const Stream *stream);
extern void slot_remove(Source *source, const Stream *stream);
extern char *slot_removal_sql(const Stream *stream);

#endif
