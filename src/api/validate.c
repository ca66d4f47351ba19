/*
 * validate.c
 *		bulkload_validate()
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "api/visit.h"
#include "catalog/segment.h"
#include "compat.h"
#include "source/reader.h"

PG_FUNCTION_INFO_V1(bulkload_validate);

static int64
count_segment(const JobTable *table, const Segment *segment, Source *source)
{
	int64 rows = 0;

	foreach_ptr (Batch, batch, segment->batches)
	{
		Range range = range_restrict(batch->range, table->source_scope);

		if (source == NULL)
			rows += fdw_count(&range);
		else
			rows += pg_strtoint64(source_row(
				source, source_isolate(&range, range_select(&range, "count(*)", -1)))[0]);
	}
	return rows;
}

static void
validate_table(const Visit *visit)
{
	foreach_ptr (Segment, segment, segment_list(visit->table))
	{
		Datum values[] = {
			Int64GetDatum(segment->id), CStringGetTextDatum(segment->predicate),
			Int64GetDatum(count_segment(visit->table, segment, visit->source))};
		bool nulls[lengthof(values)] = {false};

		tuplestore_putvalues(visit->result->setResult, visit->result->setDesc, values,
							 nulls);
	}
}

Datum
bulkload_validate(PG_FUNCTION_ARGS)
{
	return visit_tables(fcinfo, "validate", validate_table);
}
