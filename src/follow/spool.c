/*
 * spool.c
 *		Batches of whole source transactions, on their way from dispatcher to applier.
 *
 * A batch is a temporary file, so a transaction may be larger than memory, and an
 * applier can go through it more than once.  As it is written, each change's row is
 * looked up in a table of recent rows, which tells whether the change must wait for
 * an earlier batch, and whether it makes an earlier update needless.  Rows that
 * share a place in that table are taken for the same as far as waiting goes.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "catalog/pg_tablespace.h"
#include "common/file_utils.h"
#include "common/hashfn.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "compat.h"
#include "follow/spool.h"
#include "source/decode.h"
#include "util/fault.h"

#define RECENT_ROWS (1 << 20)
#define BUFFER_SIZE (8 * 1024 * 1024)
#define LONGEST_KEY_KEPT 256
#define NO_UPDATE PG_UINT32_MAX

/* No more batches than this can be waiting for an applier. */
#define MOST_UNCLAIMED 1024

typedef struct RecentRow
{
	uint32 batch : 31; /* the low bits of its number */
	uint32 waits : 1;
	uint32 update; /* where its last change is in the batch, if that was a plain update */
} RecentRow;

struct Spool
{
	uint64 number; /* of the open batch */
	int file;	   /* -1 until some of it is written */
	int64 written;
	StringInfoData buffer;
	StringInfoData key;
	RecentRow *recent;
	Change change;
};

static char *
batch_path(int dispatcher_pid, uint64 number)
{
	char directory[MAXPGPATH];

	TempTablespacePath(directory, DEFAULTTABLESPACE_OID);
	return psprintf("%s/" PG_TEMP_FILE_PREFIX "%d.bulkload." UINT64_FORMAT, directory,
					dispatcher_pid, number);
}

/* After a crash, the server removes them as it does all temporary files. */
static void
remove_batches(int code, Datum argument)
{
	const Spool *spool = (const Spool *) DatumGetPointer(argument);

	for (uint64 number = spool->number;
		 number > 0 && spool->number - number <= MOST_UNCLAIMED; number--)
		(void) unlink(batch_path(MyProcPid, number));
}

/* It lasts as long as the process. */
Spool *
spool_create(void)
{
	MemoryContext old = MemoryContextSwitchTo(TopMemoryContext);
	Spool *spool = palloc0(sizeof(Spool));
	char directory[MAXPGPATH];

	spool->number = 1;
	spool->file = -1;
	spool->recent = palloc0(sizeof(RecentRow) * RECENT_ROWS);
	initStringInfo(&spool->buffer);
	initStringInfo(&spool->key);
	MemoryContextSwitchTo(old);

	TempTablespacePath(directory, DEFAULTTABLESPACE_OID);
	(void) MakePGDirectory(directory);
	on_proc_exit(remove_batches, PointerGetDatum(spool));
	return spool;
}

static void
write_buffer(Spool *spool)
{
	char *path = batch_path(MyProcPid, spool->number);

	if (spool->file < 0)
		spool->file = BasicOpenFile(path, O_WRONLY | O_CREAT | O_TRUNC | PG_BINARY);
	for (ssize_t done = 0, step; done < spool->buffer.len; done += step)
		if (spool->file < 0 || (step = write(spool->file, spool->buffer.data + done,
											 spool->buffer.len - done)) <= 0)
			ereport(ERROR, errcode_for_file_access(),
					errmsg("could not write file \"%s\": %m", path));
	spool->written += spool->buffer.len;
	resetStringInfo(&spool->buffer);
	pfree(path);
}

static Record *
add_record(Spool *spool, int table_no, const char *message, int length, int key_length)
{
	Record header = {length, table_no, key_length};
	int size = (int) record_size(&header);
	Record *record;

	if (spool->buffer.len > BUFFER_SIZE)
		write_buffer(spool);
	enlargeStringInfo(&spool->buffer, size);
	record = (Record *) (spool->buffer.data + spool->buffer.len);
	memset((char *) record + size - ALIGNOF_INT, 0, ALIGNOF_INT);
	*record = header;
	memcpy(record->message, message, length);
	memcpy(record->message + length, spool->key.data, key_length);
	spool->buffer.len += size;
	return record;
}

void
spool_add(Spool *spool, int table_no, const char *message, int length)
{
	(void) add_record(spool, table_no, message, length, 0);
}

/*
 * Leaves the row's identity in spool->key.  The hash is a sum, since partitions may order
 * their columns differently.
 */
static RecentRow *
find_row(Spool *spool, int table_no, const SentRelation *relation, const SentValue *row)
{
	uint32 hash = murmurhash32(table_no);

	resetStringInfo(&spool->key);
	for (int i = 0; i < relation->column_count; i++)
		if (relation->columns[i].is_identity && row[i].length >= 0)
		{
			hash += hash_bytes((const unsigned char *) row[i].text, row[i].length) *
					relation->columns[i].salt;
			if (spool->key.len <= LONGEST_KEY_KEPT)
				appendBinaryStringInfo(&spool->key, row[i].text,
									   Min(row[i].length, LONGEST_KEY_KEPT));
			appendStringInfoCharMacro(&spool->key, '\0');
		}
	return &spool->recent[hash % RECENT_ROWS];
}

static uint32
low_bits(uint64 number)
{
	return (uint32) (number & PG_INT32_MAX);
}

static bool
must_wait(const Spool *spool, const RecentRow *row, uint64 committed)
{
	uint32 age = low_bits(spool->number - row->batch);

	return age == 0 ? row->waits : age < spool->number - committed;
}

static bool
is_complete(const Change *change)
{
	for (int i = 0; i < change->column_count; i++)
		if (change->after[i].length == VALUE_UNCHANGED)
			return false;
	return true;
}

static void
supersede(Spool *spool, const RecentRow *row, const Record *later)
{
	Record *earlier;

	if (row->batch != low_bits(spool->number) || row->update == NO_UPDATE ||
		row->update < spool->written)
		return;
	earlier = (Record *) (spool->buffer.data + (row->update - spool->written));

	/* The relation's OID follows the kind. */
	if (earlier->key_length == later->key_length &&
		memcmp(earlier->message, later->message, 1 + sizeof(Oid)) == 0 &&
		memcmp(earlier->message + earlier->length, later->message + later->length,
			   later->key_length) == 0)
		earlier->flags |= RECORD_SUPERSEDED;
}

/* "committed" is the number of the last batch that is known to be. */
void
spool_add_change(Spool *spool, int table_no, const SentRelation *relation,
				 const char *message, int length, uint64 committed)
{
	Change *change = &spool->change;
	RecentRow *rows[2] = {NULL, NULL};
	bool is_plain_update, waits = false;
	Record *record;
	int64 position;

	message_change(message, length, change);
	if (change->column_count != relation->column_count)
		report_malformed("A change is not as wide as its relation.");
	if (change->before != NULL)
		rows[0] = find_row(spool, table_no, relation, change->before);
	if (change->after != NULL && change->after != change->before)
		rows[1] = find_row(spool, table_no, relation, change->after);

	is_plain_update = rows[0] != NULL && change->before == change->after &&
					  spool->key.len <= LONGEST_KEY_KEPT;
	record = add_record(spool, table_no, message, length,
						is_plain_update ? spool->key.len : 0);
	position = spool->written + ((char *) record - spool->buffer.data);
	if (is_plain_update && is_complete(change))
		supersede(spool, rows[0], record);

	for (int i = 0; i < 2; i++)
		waits |= rows[i] != NULL && must_wait(spool, rows[i], committed);
	for (int i = 0; i < 2; i++)
		if (rows[i] != NULL)
			*rows[i] = (RecentRow){low_bits(spool->number), waits,
								   is_plain_update ? (uint32) Min(position, NO_UPDATE) :
													 NO_UPDATE};
	record->flags = waits ? RECORD_WAITS : 0;
}

uint64
spool_number(const Spool *spool)
{
	return spool->number;
}

int64
spool_size(const Spool *spool)
{
	return spool->written + spool->buffer.len;
}

/* Between transactions only. */
void
spool_close_batch(Spool *spool)
{
	write_buffer(spool);
	close(spool->file);
	spool->file = -1;
	spool->written = 0;
	spool->number++;
}

/* The file is gone once it is released, or the process is. */
SpooledBatch
spool_take_batch(int dispatcher_pid, uint64 number)
{
	char *path = batch_path(dispatcher_pid, number);
	int file = BasicOpenFile(path, O_RDONLY | PG_BINARY);
	off_t size = file < 0 ? -1 : lseek(file, 0, SEEK_END);
	char *data = size < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);

	/* Most likely the dispatcher has gone, and taken its files along. */
	if (data == MAP_FAILED)
		ereport(ERROR, errcode(ERRCODE_CLAIM_LOST),
				errmsg("could not read file \"%s\": %m", path));
	close(file);
	(void) unlink(path);
	return (SpooledBatch){(const Record *) data, (const Record *) (data + size)};
}

void
spool_release_batch(SpooledBatch batch)
{
	munmap(unconstify(Record *, batch.first),
		   (const char *) batch.end - (const char *) batch.first);
}
