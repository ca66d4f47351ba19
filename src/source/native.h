/*
 * native.h
 *		The wire format of the transport "native".
 *
 * The target runs COPY (SELECT bulkload_export(...)) TO STDOUT.  The function
 * sends each block as a CopyData message of its own, and its result, the number
 * of rows, follows as COPY's one line of text.  A block is a NativeHeader and
 * then, perhaps compressed, MinimalTuples, each padded to MAXALIGN.
 */
#ifndef BULKLOAD_NATIVE_H
#define BULKLOAD_NATIVE_H

#include "source/reader.h"

typedef enum Codec
{
	CODEC_NONE,
	CODEC_LZ4,
	CODEC_ZSTD
} Codec;

typedef struct NativeHeader
{
	uint8 zero; /* which no line of text starts with */
	uint8 codec;
	uint16 unused;
	uint32 length; /* of the tuples, uncompressed */
} NativeHeader;

/* How each column is asked for; TRAVEL_NONE is a NULL name. */
#define FORM_STORED 's'
#define FORM_EXPANDED 'e'
#define FORM_TEXT 't'

/* export.c */
extern const char *native_format(void);
extern int64 native_export(Oid relid, int64 first_page, int64 end_page,
						   const List *columns, const char *forms,
						   const char *compression, int64 limit);

/* block_sender.c */
typedef struct BlockSender BlockSender;

extern BlockSender *sender_begin(const char *compression);
extern void sender_add(BlockSender *sender, HeapTuple tuple);
extern void sender_flush(BlockSender *sender);

/* block_reader.c */
typedef struct BlockReader BlockReader;

extern BlockReader *block_reader_create(const RowFormat *format);
extern void block_reader_load(BlockReader *reader, char *message, int length);
extern HeapTuple block_reader_next(BlockReader *reader);

#endif
