/*
 * block_sender.c
 *		The source's side of the transport "native": packing and sending blocks.
 */
#include "postgres.h"

#include <lz4.h>
#include <zstd.h>

#include "access/htup_details.h"
#include "libpq/libpq.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "source/native.h"

/* Large enough to spare system calls, small enough to stay in the CPU's cache. */
#define BLOCK_SIZE (256 * 1024)
#define ZSTD_LEVEL 1

/* Under "auto", links slower than these, in bytes a microsecond, get the codec. */
#define ZSTD_BELOW 50
#define LZ4_BELOW 125
#define JUDGE_EVERY_US 100000

struct BlockSender
{
	StringInfoData block;
	StringInfoData compressed;
	Codec codec;
	bool adaptive;

	/* since the link was last judged */
	TimestampTz since;
	int64 blocked_us;
	int64 sent;
};

/* What the last call of this session learned about its link. */
static Codec learned_codec = CODEC_NONE;

BlockSender *
sender_begin(const char *compression)
{
	BlockSender *sender = palloc0(sizeof(BlockSender));

	sender->adaptive = strcmp(compression, "auto") == 0;
	if (sender->adaptive)
		sender->codec = learned_codec;
	else if (strcmp(compression, "lz4") == 0)
		sender->codec = CODEC_LZ4;
	else if (strcmp(compression, "zstd") == 0)
		sender->codec = CODEC_ZSTD;
	else if (strcmp(compression, "none") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("unknown compression \"%s\"", compression),
				errhint("Use auto, none, lz4 or zstd."));
	sender->since = GetCurrentTimestamp();
	initStringInfo(&sender->block);
	initStringInfo(&sender->compressed);
	sender->block.len = sizeof(NativeHeader);
	return sender;
}

/*
 * Compress harder while most of the time goes into a slow link, and less once it
 * idles.  A target that stalls looks like a slow link, but only for a moment.
 */
static void
judge_link(BlockSender *sender, TimestampTz now)
{
	int64 elapsed = now - sender->since;

	if (elapsed < JUDGE_EVERY_US)
		return;
	if (sender->blocked_us > elapsed * 3 / 4)
		sender->codec = sender->sent < elapsed * ZSTD_BELOW ? CODEC_ZSTD :
						sender->sent < elapsed * LZ4_BELOW	? CODEC_LZ4 :
															  CODEC_NONE;
	else if (sender->codec != CODEC_NONE &&
			 (sender->blocked_us < elapsed / 4 || sender->sent > elapsed * LZ4_BELOW))
		sender->codec--;
	learned_codec = sender->codec;
	sender->since = now;
	sender->blocked_us = 0;
	sender->sent = 0;
}

/* Compress the block's tuples; false if that does not make them smaller. */
static bool
compress_block(BlockSender *sender, int length)
{
	static ZSTD_CCtx *zstd;
	const char *tuples = sender->block.data + sizeof(NativeHeader);
	char *out;
	size_t size;

	resetStringInfo(&sender->compressed);
	enlargeStringInfo(&sender->compressed, sender->block.len);
	out = sender->compressed.data + sizeof(NativeHeader);

	if (sender->codec == CODEC_LZ4)
		size = LZ4_compress_default(tuples, out, length, length);
	else
	{
		if (zstd == NULL && (zstd = ZSTD_createCCtx()) == NULL)
			ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
		size = ZSTD_compressCCtx(zstd, out, length, tuples, length, ZSTD_LEVEL);
		if (ZSTD_isError(size))
			size = 0;
	}
	sender->compressed.len = (int) (sizeof(NativeHeader) + size);
	return size > 0;
}

void
sender_flush(BlockSender *sender)
{
	int length = sender->block.len - (int) sizeof(NativeHeader);
	bool compressed;
	StringInfo message;
	TimestampTz before, after;

	if (length == 0)
		return;
	compressed = sender->codec != CODEC_NONE && compress_block(sender, length);
	message = compressed ? &sender->compressed : &sender->block;
	*(NativeHeader *) message->data = (NativeHeader){
		.codec = compressed ? sender->codec : CODEC_NONE, .length = length};

	/* This call grows the send buffer to fit, so that one system call does. */
	before = GetCurrentTimestamp();
	pq_putmessage_noblock('d', message->data, message->len);
	(void) pq_flush();
	CHECK_FOR_INTERRUPTS();
	after = GetCurrentTimestamp();

	sender->blocked_us += after - before;
	sender->sent += message->len;
	sender->block.len = sizeof(NativeHeader);
	if (sender->adaptive)
		judge_link(sender, after);
}

/* Nothing of a tuple's history goes along: no transaction ids, no hint bits. */
void
sender_add(BlockSender *sender, HeapTuple tuple)
{
	StringInfo block = &sender->block;
	uint32 length = tuple->t_len - MINIMAL_TUPLE_OFFSET;
	int padded = (int) MAXALIGN(length);
	MinimalTuple sent;

	if (block->len + padded > BLOCK_SIZE)
		sender_flush(sender);
	if (unlikely(block->len + padded >= block->maxlen))
		enlargeStringInfo(block, padded);

	sent = (MinimalTuple) (block->data + block->len);
	memset((char *) sent + padded - MAXIMUM_ALIGNOF, 0, MAXIMUM_ALIGNOF);
	memcpy(sent, (char *) tuple->t_data + MINIMAL_TUPLE_OFFSET, length);
	sent->t_len = length;
	memset(sent->mt_padding, 0, sizeof(sent->mt_padding));
	sent->t_infomask2 = tuple->t_data->t_infomask2 & HEAP_NATTS_MASK;
	sent->t_infomask = tuple->t_data->t_infomask & (HEAP_HASNULL | HEAP_HASVARWIDTH);
	block->len += padded;
}
