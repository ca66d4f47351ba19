/*
 * verify.c
 *		bulkload_verify()
 *
 * Each side hashes its own rows, as text, and sums the hashes in buckets, so only
 * the sums travel.  With an integer key a bucket is a range of it; otherwise rows
 * are bucketed by a hash.  The first buckets that differ are then compared row by
 * row, to name the keys; if they are large, they are first divided further.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/numeric.h"

#include "api/visit.h"
#include "compat.h"
#include "plan/filter.h"
#include "plan/split.h"
#include "shard/shard.h"
#include "source/foreign.h"
#include "source/reader.h"
#include "util/fault.h"
#include "util/json.h"
#include "util/names.h"
#include "util/sql.h"

PG_FUNCTION_INFO_V1(bulkload_verify);

#define BUCKET_BITS 12
#define BUCKETS (1 << BUCKET_BITS)
#define HASH_BITS 60
#define MOST_ROWS_COMPARED 2000
#define BUCKETS_SHOWN 3
#define BYTES_SHOWN 60 /* of each key or row */

typedef struct Side
{
	Source *source; /* NULL for this server */
	Range range;
	Oid reader;	  /* the role that reads it on this server */
	List *values; /* SQL for each column that is compared */
	List *key;
} Side;

typedef struct Comparison
{
	const Job *job;
	Side sides[2]; /* the source, then the target */
	List *key_names;
	int64 width; /* of a range of the first key column, or 0 for hashing */
	int shift;	 /* which of the hash's bits to bucket by */
} Comparison;

typedef struct Fetch
{
	Oid reader;
	const char *zone;
	const char *sql;
	List *pairs;
} Fetch;

static void
fetch_here(void *argument)
{
	Fetch *fetch = argument;

	(void) scope_enter(fetch->reader);
	(void) scope_enter_portable();
	scope_set("TimeZone", fetch->zone);
	scope_set("bytea_output", "hex");
	scope_set("lc_monetary", "C");
	scope_set("row_security", "off");
	citus_share_formats();
	foreach_ptr (Row, row, fdw_select(fetch->sql))
	{
		SourceField *pair = palloc(2 * sizeof(SourceField));

		pair[0] = row_text(row, "a");
		pair[1] = row_text(row, "b");
		fetch->pairs = lappend(fetch->pairs, pair);
	}
}

/* Two texts a row.  Locks are given back: there may be many tables. */
static List *
fetch_pairs(const Comparison *comparison, const Side *side, const char *sql)
{
	Fetch fetch = {side->reader, json_text(comparison->job->settings, "TimeZone"),
				   psprintf("SELECT a::text, b::text FROM (%s) AS pairs (a, b)", sql)};
	ErrorData *error;

	if (side->source != NULL)
		return source_query(
			side->source,
			source_isolate(NULL, psprintf("SET LOCAL TimeZone = %s; %s",
										  quote_literal_cstr(fetch.zone), fetch.sql)));
	if ((error = attempt_dry_run(fetch_here, &fetch)) != NULL)
		ReThrowError(error);
	return fetch.pairs;
}

static int
compare_pairs(const ListCell *left, const ListCell *right)
{
	return strcmp(((SourceField *) lfirst(left))[0], ((SourceField *) lfirst(right))[0]);
}

/* The first texts for which the sides do not have the same second. */
static List *
differences(List *source, List *target)
{
	List *differing = NIL;
	int s = 0;
	int t = 0;

	list_sort(source, compare_pairs);
	list_sort(target, compare_pairs);
	while (s < list_length(source) || t < list_length(target))
	{
		SourceField *a = s < list_length(source) ? list_nth(source, s) : NULL;
		SourceField *b = t < list_length(target) ? list_nth(target, t) : NULL;
		int order = a == NULL ? 1 : b == NULL ? -1 : strcmp(a[0], b[0]);

		if (order != 0 || strcmp(a[1], b[1]) != 0)
			differing = lappend(differing, order <= 0 ? a[0] : b[0]);
		s += order <= 0;
		t += order >= 0;
	}
	return differing;
}

/* In our encoding, to which the source converts just as it did for the load. */
static char *
hash_of(const List *values)
{
	return psprintf(
		"('x' || left(md5(convert_to(ROW(%s)::text, '%s')), 15))::bit(60)::int8",
		names_join(values, ", "), GetDatabaseEncodingName());
}

static const List *
identity_of(const Side *side)
{
	return side->key ? side->key : side->values;
}

static char *
bucket_of(const Comparison *comparison, const Side *side)
{
	if (comparison->width > 0)
		return psprintf("coalesce(floor((%s)::numeric / " INT64_FORMAT "), 0)::int8",
						(char *) linitial(side->key), comparison->width);
	return psprintf("(%s >> %d) %% %d", hash_of(identity_of(side)), comparison->shift,
					BUCKETS);
}

/* For each group, its count of rows and the sum of their hashes. */
static List *
fetch_sums(const Comparison *comparison, const Side *side, const char *group)
{
	char *select =
		psprintf("%s, count(*) || ' ' || sum(%s)", group, hash_of(side->values));

	return fetch_pairs(comparison, side,
					   psprintf("%s GROUP BY 1", range_select(&side->range, select, -1)));
}

/* Buckets or else single rows; counts each side's rows too. */
static List *
find_differences(const Comparison *comparison, bool by_row, int64 *rows)
{
	List *sums[2];

	for (int s = 0; s < 2; s++)
	{
		const Side *side = &comparison->sides[s];

		sums[s] = fetch_sums(comparison, side,
							 by_row ? psprintf("ROW(%s)::text COLLATE \"C\"",
											   names_join(identity_of(side), ", ")) :
									  bucket_of(comparison, side));
		rows[s] = 0;
		foreach_ptr (SourceField, sum, sums[s])
			rows[s] += strtoi64(sum[1], NULL, 10);
	}
	return differences(sums[0], sums[1]);
}

static int
compare_numbers(const ListCell *left, const ListCell *right)
{
	int64 a = pg_strtoint64(lfirst(left));
	int64 b = pg_strtoint64(lfirst(right));

	return a < b ? -1 : a > b;
}

/* Where the bucket, or one after it, begins.  That may be beyond bigint. */
static char *
bucket_edge(const Comparison *comparison, const char *bucket, int after)
{
	Numeric number = numeric_add_opt_error(int64_to_numeric(pg_strtoint64(bucket)),
										   int64_to_numeric(after), NULL);

	return numeric_normalize(
		numeric_mul_opt_error(number, int64_to_numeric(comparison->width), NULL));
}

/* Keep to the first of these buckets, and divide them by other bits from now on. */
static void
narrow_to(Comparison *comparison, const List *buckets)
{
	char *numbers = names_join(list_truncate(list_copy(buckets), BUCKETS_SHOWN), ", ");

	for (Side *side = comparison->sides; side < comparison->sides + 2; side++)
		side->range = range_restrict(
			side->range, psprintf("%s IN (%s)", bucket_of(comparison, side), numbers));
	comparison->shift += BUCKET_BITS;
	comparison->width = 0;
}

/* Some of the rows that differ in these buckets; *all says if there are no more. */
static List *
find_rows(Comparison comparison, List *buckets, bool *all)
{
	int64 rows[2];

	*all = true;
	for (;;)
	{
		*all &= list_length(buckets) <= BUCKETS_SHOWN;
		narrow_to(&comparison, buckets);
		buckets = find_differences(&comparison, false, rows);
		if (buckets == NIL || comparison.shift >= HASH_BITS ||
			Max(rows[0], rows[1]) <= MOST_ROWS_COMPARED)
			return find_differences(&comparison, true, rows);
	}
}

static char *
describe_difference(const Comparison *comparison, List *buckets)
{
	const char *key = comparison->key_names ? linitial(comparison->key_names) : NULL;
	List *rows;
	ListCell *cell;
	char *where = "";
	bool all;

	list_sort(buckets, compare_numbers);
	rows = find_rows(*comparison, buckets, &all);
	foreach (cell, rows)
	{
		char *row = lfirst(cell);
		int length = pg_mbcliplen(row, (int) strlen(row), BYTES_SHOWN);

		if (row[length] != '\0')
			lfirst(cell) = psprintf("%.*s...", length, row);
	}
	if (comparison->width > 0)
		where = psprintf(" in the range %s >= %s AND %s < %s", key,
						 bucket_edge(comparison, linitial(buckets), 0), key,
						 bucket_edge(comparison, llast(buckets), 1));
	return psprintf("rows differ%s, %s %s%s", where, all ? "namely" : "among them",
					key ? psprintf("(%s) = ", names_join(comparison->key_names, ", ")) :
						  "",
					names_sample(rows));
}

/* The source's value as the target's type, as far as the source can know that type. */
static char *
source_value(const Mapping *mapping, const Side *side, Form_pg_attribute stored)
{
	int attnum = mapping->sources[stored->attnum - 1];
	Form_pg_attribute declared = TupleDescAttr(mapping->foreign->rd_att, attnum - 1);
	RemoteColumn *remote = side->source ? mapping_remote_column(mapping, attnum) : NULL;
	char *column = remote_quote(remote ? remote->name : NameStr(declared->attname));
	Oid from = remote ? remote->type : getBaseType(declared->atttypid);
	int32 typmod = stored->atttypmod;
	Oid type = getBaseTypeAndTypmod(stored->atttypid, &typmod);
	Oid function;

	if (type >= FirstGenbkiObjectId ||
		(from == type && (typmod < 0 || (remote && remote->typmod == typmod))))
		return column;
	if (from >= FirstGenbkiObjectId ||
		find_coercion_pathway(type, from, COERCION_ASSIGNMENT, &function) ==
			COERCION_PATH_NONE)
		column = psprintf("(%s)", binary_reader_as_text(column));

	/* An explicit cast would cut a string that the load refused. */
	return psprintf("%s::%s", column,
					format_type_with_typemod(type, type == VARCHAROID ? -1 : typmod));
}

static void
choose_columns(Comparison *comparison, const Mapping *mapping)
{
	List *key = mapping_key(mapping, options_parse(mapping->table->options), false);

	for (int i = 0; i < mapping->target->rd_att->natts; i++)
	{
		Form_pg_attribute stored = TupleDescAttr(mapping->target->rd_att, i);

		if (mapping->sources[i] == 0)
			continue;
		for (int s = 0; s < 2; s++)
		{
			Side *side = &comparison->sides[s];
			char *value = s == 0 ? source_value(mapping, side, stored) :
								   remote_quote(NameStr(stored->attname));

			side->values = lappend(side->values, value);
			if (list_member_int(key, i + 1))
				side->key = lappend(side->key, value);
		}
		if (list_member_int(key, i + 1) && comparison->key_names == NIL)
			comparison->width = stored->atttypid == INT2OID ||
								stored->atttypid == INT4OID ||
								stored->atttypid == INT8OID;
		if (list_member_int(key, i + 1))
			comparison->key_names =
				lappend(comparison->key_names,
						pstrdup(quote_identifier(NameStr(stored->attname))));
	}
}

/* So that the keys of either side fill at most BUCKETS ranges. */
static void
choose_width(Comparison *comparison)
{
	int64 width = 1;

	for (int s = 0; s < 2; s++)
	{
		const Side *side = &comparison->sides[s];
		const char *key = linitial(side->key);
		char *select =
			psprintf("0, coalesce(floor((max(%s)::numeric - min(%s)) / %d) + 1, 1)", key,
					 key, BUCKETS);

		/* That is one row, or none if mysql_fdw has lost its connection. */
		foreach_ptr (
			SourceField, pair,
			fetch_pairs(comparison, side, range_select(&side->range, select, -1)))
			width = Max(width, pg_strtoint64(pair[1]));
	}
	comparison->width = width;
}

/* What the job read.  With a filter that the source cannot run, the rows come here. */
static Side
source_side(const Mapping *mapping, Source *source)
{
	const JobTable *table = mapping->table;
	const char *sent = NULL;
	char *local = NULL;
	RemoteTable *remote;

	if (source != NULL && table->filter != NULL)
		sent = filter_place(mapping, source, &local);
	if (source == NULL || local != NULL)
		return (Side){NULL, range_of(table->source_name, table->filter), GetUserId()};

	remote = linitial(describe_tables(source, list_make1(table->remote_name)));
	if (remote == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation %s does not exist on the source", table->remote_name));
	return (Side){
		source,
		range_restrict(
			leaves_range(remote, leaves_to_read(remote, options_parse(table->options))),
			sent)};
}

/* Without counts if "rows" is NULL. */
static void
put_result(ReturnSetInfo *result, const char *target, const int64 *rows,
		   const char *detail)
{
	Datum values[] = {CStringGetTextDatum(target), Int64GetDatum(rows ? rows[0] : 0),
					  Int64GetDatum(rows ? rows[1] : 0), BoolGetDatum(detail == NULL),
					  CStringGetTextDatum(detail ? detail : "")};
	bool nulls[] = {false, rows == NULL, rows == NULL, false, detail == NULL};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* As the caller's search path shows it. */
static char *
target_label(const Visit *visit)
{
	Scope scope = scope_enter(visit->caller);
	char *label = relation_label(visit->table->target);

	scope_leave(scope);
	return label;
}

typedef struct Verdict
{
	Comparison *comparison;
	int64 rows[2];
	char *difference; /* or NULL */
} Verdict;

static void
compare_sides(void *argument)
{
	Verdict *verdict = argument;
	List *buckets;

	if (verdict->comparison->width > 0)
		choose_width(verdict->comparison);
	if ((buckets = find_differences(verdict->comparison, false, verdict->rows)) != NIL)
		verdict->difference = describe_difference(verdict->comparison, buckets);
}

static void
verify_table(const Visit *visit)
{
	const JobTable *table = visit->table;
	Comparison comparison = {visit->job};
	Verdict verdict = {&comparison};
	Mapping *mapping;
	ErrorData *error;

	if (!OidIsValid(table->target))
	{
		put_result(visit->result, table_target_name(table), NULL,
				   "the target is not published yet, or has been dropped or renamed");
		return;
	}

	mapping = mapping_open(visit->job, table);
	comparison.sides[0] = source_side(mapping, visit->source);
	comparison.sides[1].reader = visit->caller;
	comparison.sides[1].range =
		range_of(mapping->target->rd_rel->relkind == RELKIND_RELATION ?
					 from_only(table_target_name(table)) :
					 table_target_name(table),
				 NULL);
	choose_columns(&comparison, mapping);
	mapping_close(mapping);

	/* A value that the target's type cannot take is one more difference. */
	if ((error = attempt_call(compare_sides, &verdict)) != NULL)
	{
		if (ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_DATA_EXCEPTION)
			ReThrowError(error);
		if (visit->source != NULL)
			source_recover(visit->source);
		verdict.difference =
			psprintf("a value of the source cannot be converted: %s", error->message);
	}
	put_result(visit->result, target_label(visit), error ? NULL : verdict.rows,
			   verdict.difference);
}

Datum
bulkload_verify(PG_FUNCTION_ARGS)
{
	return visit_tables(fcinfo, "verify", verify_table);
}
