/*
 * compress.c
 *		Compressing a row's long values before the server's TOAST code sees them.
 */
#include "postgres.h"

#include <limits.h>

#include "access/heaptoast.h"
#include "access/toast_compression.h"
#include "access/toast_internals.h"
#include "common/pg_lzcompress.h"

#include "compat.h"
#include "target/compress.h"

/*
 * pglz takes most of the time of a load of long values.  Settling for shorter matches
 * than the server does makes it a fifth faster, for a few percent in size.
 */
static Datum
compress_quickly(Datum value)
{
	static const PGLZ_Strategy strategy = {.min_input_size = 32,
										   .max_input_size = INT_MAX,
										   .min_comp_rate = 25,
										   .first_success_by = 1024,
										   .match_size_good = 17,
										   .match_size_drop = 100};
	int32 length = (int32) VARSIZE_ANY_EXHDR(DatumGetPointer(value));
	struct varlena *compressed = palloc(VARHDRSZ_COMPRESSED + PGLZ_MAX_OUTPUT(length));
	int32 size = pglz_compress(VARDATA_ANY(DatumGetPointer(value)), length,
							   (char *) compressed + VARHDRSZ_COMPRESSED, &strategy);

	if (size < 0)
		return value;
	SET_VARSIZE_COMPRESSED(compressed, VARHDRSZ_COMPRESSED + size);
	TOAST_COMPRESS_SET_SIZE_AND_COMPRESS_METHOD(compressed, length,
												TOAST_PGLZ_COMPRESSION_ID);
	return PointerGetDatum(compressed);
}

/* Those that the server would be sure to compress with pglz. */
HeapTuple
compress_long_values(Relation work, HeapTuple tuple)
{
	TupleDesc desc = RelationGetDescr(work);
	Size longest = RelationGetToastTupleTarget(work, TOAST_TUPLE_TARGET);
	Datum *values = palloc(sizeof(Datum) * desc->natts);
	bool *nulls = palloc(sizeof(bool) * desc->natts);
	bool changed = false;

	heap_deform_tuple(tuple, desc, values, nulls);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		int method =
			column->attcompression ? column->attcompression : default_toast_compression;

		if (nulls[i] || column->attstorage != TYPSTORAGE_EXTENDED ||
			method != TOAST_PGLZ_COMPRESSION ||
			VARATT_IS_EXTENDED(DatumGetPointer(values[i])) ||
			VARSIZE(DatumGetPointer(values[i])) <= longest)
			continue;
		values[i] = compress_quickly(values[i]);
		changed = true;
	}
	return changed ? heap_form_tuple(desc, values, nulls) : tuple;
}
