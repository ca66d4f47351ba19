/*
 * key_split.c
 *		Finding the bounds of key ranges on a PostgreSQL source.
 *
 * The source samples its rows and sorts them together with the user's boundaries,
 * in its own collation.  Only the chosen bounds travel.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "compat.h"
#include "plan/split.h"
#include "source/foreign.h"
#include "util/names.h"

#define MAX_SAMPLED_BATCHES 4096
#define SAMPLE_PAGES_PER_BATCH 16
#define LEAST_SAMPLE_PAGES 500
#define SAMPLE_ROWS_PER_BATCH 200
#define GUESSED_ROW_BYTES 100

/* The source's name for each column of the foreign table; NULL for a dropped one. */
static List *
remote_names(const Splitter *splitter)
{
	Relation foreign = splitter->mapping->foreign;
	List *names = NIL;

	for (int i = 0; i < foreign->rd_att->natts; i++)
		names = lappend(names, TupleDescAttr(foreign->rd_att, i)->attisdropped ?
								   NULL :
								   foreign_remote_column(foreign, i + 1));
	return names;
}

/*
 * The remote columns of the best index, or NIL.  Segments show their bounds, so no
 * column will do that the foreign table withholds.
 */
List *
split_best_key(const Splitter *splitter, const RemoteRelation *relation)
{
	return describe_key(splitter->source, relation, remote_names(splitter));
}

/* The source's type where we have it too, and else the foreign table's. */
static Oid
local_type(const Splitter *splitter, const RemoteColumn *remote)
{
	if (remote->type < FirstGenbkiObjectId)
		return remote->type;
	return getBaseType(TupleDescAttr(splitter->mapping->foreign->rd_att,
									 names_match(remote_names(splitter), remote->name))
						   ->atttypid);
}

static KeyColumn *
key_column(const Splitter *splitter, const char *remote_name)
{
	RemoteColumn *remote = describe_column(splitter->remote->columns, remote_name);
	KeyColumn *column = palloc(sizeof(KeyColumn));

	column->sql = remote_quote(remote_name);
	if (remote->is_domain)
		column->sql = psprintf("%s::%s", column->sql, remote->type_sql);
	column->type_sql = remote->type_sql;
	column->operator_schema = describe_ordering_schema(splitter->source, remote);
	column->local_type = local_type(splitter, remote);

	/*
	 * An inheritance child or a foreign partition need not keep to NOT NULL, and a row
	 * value's IS NULL would look at its fields.
	 */
	if (remote->not_null && list_length(splitter->remote->relations) == 1 &&
		remote_has_storage(remote_root(splitter->remote)))
		column->null_sql = NULL;
	else if (remote->type_kind == TYPTYPE_COMPOSITE)
		column->null_sql = psprintf("NULLIF(num_nulls(%s), 1)", column->sql);
	else
		column->null_sql = column->sql;

	key_check_ordered(column, remote_name);
	return column;
}

static Key *
make_key(const Splitter *splitter, const List *names, const Range *whole)
{
	Key *key = palloc0(sizeof(Key));

	key->compares_rows = true;
	foreach_ptr (char, name, names)
	{
		KeyColumn *column = key_column(splitter, name);

		key->columns = lappend(key->columns, column);
		key->compares_rows &= column->operator_schema == NULL;
	}
	key->is_indexed = describe_is_indexed(splitter->source, whole,
										  ((KeyColumn *) linitial(key->columns))->sql);
	return key;
}

static char *
given_rows(const Key *key, const List *given)
{
	List *rows = NIL;

	foreach_ptr (Bound, bound, given)
	{
		List *literals = NIL;
		ListCell *column, *value;

		forboth (column, key->columns, value, bound->values)
			literals = lappend(literals, key_literal(lfirst(column), lfirst(value)));
		rows = lappend(rows, psprintf("(%s, %d, 0)", names_join(literals, ", "),
									  list_length(rows) + 1));
	}
	return rows ? psprintf(" UNION ALL VALUES %s", names_join(rows, ", ")) : "";
}

/* Yields the share below each bound, its number if it was given, and its values. */
static char *
bounds_query(const Key *key, const Range *sample, const List *given, int64 batches)
{
	List *columns = NIL;
	List *names = NIL;
	List *texts = NIL;
	char *keys;

	foreach_ptr (KeyColumn, column, key->columns)
	{
		char *name = psprintf("k%d", list_length(names));

		columns = lappend(columns, psprintf("%s AS %s", column->sql, name));
		names = lappend(names, name);
		texts = lappend(texts, psprintf("concat(%s)", name));
	}
	keys = names_join(names, ", ");

	return psprintf(
		"SELECT share, given, %s FROM ("
		"  SELECT *, lag(share) OVER (ORDER BY %s) AS last_share FROM ("
		"    SELECT %s, max(given) AS given,"
		"           (sum(sum(sampled)) OVER (ORDER BY %s) - sum(sampled))::float8"
		"             / greatest(sum(sum(sampled)) OVER (), 1) AS share"
		"    FROM (%s%s) AS keys GROUP BY %s) AS shares) AS steps"
		" WHERE given > 0 OR (share < 1 AND floor(share * " INT64_FORMAT " + 1e-9) >"
		"                                   floor(last_share * " INT64_FORMAT " + 1e-9))"
		" ORDER BY %s",
		names_join(texts, ", "), keys, keys, keys,
		range_select(sample,
					 psprintf("%s, 0 AS given, 1 AS sampled", names_join(columns, ", ")),
					 -1),
		given_rows(key, given), keys, batches, batches, keys);
}

static List *
fetch_bounds(const Splitter *splitter, const Key *key, const Range *sample,
			 const List *given, int64 batches)
{
	List *rows =
		source_query(splitter->source,
					 source_isolate(NULL, bounds_query(key, sample, given, batches)));
	List *bounds = NIL;
	int seen = 0;

	foreach_ptr (SourceField, row, rows)
	{
		Bound *bound = palloc0(sizeof(Bound));
		int number = pg_strtoint32(row[1]);

		if (number > 0 && number != ++seen)
			key_report_disorder(list_nth(given, number - 1));
		bound->share = strtod(row[0], NULL);
		bound->is_given = number > 0;
		for (int i = 0; i < list_length(key->columns); i++)
			bound->values = lappend(bound->values, row[2 + i]);
		bounds = lappend(bounds, bound);
	}
	return bounds;
}

static int64
count_pages(const List *leaves)
{
	int64 pages = 0;

	foreach_ptr (RemoteRelation, leaf, leaves)
		pages += leaf->pages;
	return pages;
}

/* The rows to take bounds from.  What has no pages to pick from is read in full. */
static Range
sample_of(const Splitter *splitter, const Key *key, Range whole, int64 batches,
		  double rows)
{
	int64 pages = count_pages(splitter->leaves);

	whole = range_restrict(whole, key_null_condition(key, false));
	if (batches <= 1)
		return range_restrict(whole, "false");
	if (pages == 0)
		return range_restrict(
			whole, psprintf("random() < %g",
							(double) batches * SAMPLE_ROWS_PER_BATCH / Max(rows, 1)));
	whole.relation =
		psprintf("%s%s", whole.relation,
				 split_sample_clause(
					 pages, Max(batches * SAMPLE_PAGES_PER_BATCH, LEAST_SAMPLE_PAGES)));
	return whole;
}

/* "whole" is all that the splitter's leaves hold; batches get only its "shared" part. */
static List *
cut_by_key(Splitter *splitter, const Key *key, const Range *whole, const Range *shared,
		   const List *given, bool one_segment)
{
	int64 pages = count_pages(splitter->leaves);
	Range nulls = range_restrict(*whole, key_null_condition(key, true));
	bool is_large = splitter->bytes > splitter->batch_bytes;
	double rows = 0;
	double null_share = 0;
	int64 segments, batches, cuts;
	Range sample;

	if (is_large || pages == 0 || (given == NIL && splitter->options->segment_rows > 0))
		rows = split_count_rows(splitter, whole, pages);
	if (pages == 0)
		split_set_size(splitter, (int64) rows * GUESSED_ROW_BYTES);
	if (is_large && key_null_condition(key, true) != NULL)
		null_share = Min(split_count_rows(splitter, &nulls, pages) / Max(rows, 1), 1);

	segments =
		given || one_segment ? 1 : split_segment_count(splitter, splitter->bytes, rows);
	batches = Min(splitter->bytes / splitter->batch_bytes + 1, MAX_SAMPLED_BATCHES);
	cuts = batches;

	/* Without an index each range reads the whole table, so there should be few. */
	if (!key->is_indexed)
	{
		cuts = split_can_use_pages(splitter) ? 1 : Min(batches, splitter->workers);
		if (splitter->options->segment_rows < 0)
			segments = Min(segments, splitter->workers);
	}
	cuts = (cuts + segments - 1) / segments * segments;

	sample = sample_of(splitter, key, *whole, Max(batches, cuts), rows);
	return key_segments(splitter, key, shared,
						fetch_bounds(splitter, key, &sample, given, cuts), null_share,
						segments);
}

/* On the given remote columns, or else the user's, or else those of the best index. */
List *
split_by_key(Splitter *splitter, const List *names)
{
	Range whole = leaves_range(splitter->remote, splitter->leaves);
	List *chosen = list_copy(names);
	ListCell *cell;
	Key *key;

	foreach (cell, key_attnums(splitter))
		chosen = lappend(
			chosen, foreign_remote_column(splitter->mapping->foreign, lfirst_int(cell)));
	if (chosen == NIL)
		chosen = split_best_key(splitter, remote_root(splitter->remote));
	if (chosen == NIL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("%s has no index to split on", splitter->mapping->table->source_name),
			errhint("Name the columns with \"split_columns\"."));

	/* Boundaries for fewer columns than the index has are for its leading ones. */
	if (splitter->options->split_columns == NIL && splitter->options->boundaries != NIL)
		chosen = list_truncate(
			chosen, Max(list_length(linitial(splitter->options->boundaries)), 1));

	key = make_key(splitter, chosen, &whole);
	splitter->split = SPLIT_KEY;
	splitter->reason = psprintf(
		"%s; on (%s)%s", splitter->reason, names_join(chosen, ", "),
		key->is_indexed ? "" : ", where an index would spare each range a full scan");

	/* A list of partitions may be long: store it once, not with each batch. */
	if (list_length(splitter->leaves) == 1)
		return cut_by_key(splitter, key, &whole, &whole, key_given_bounds(splitter, key),
						  false);
	splitter->scope = whole.condition;
	return cut_by_key(splitter, key, &whole, &range_of(whole.relation, NULL),
					  key_given_bounds(splitter, key), false);
}

/* The batches of one partition; NIL if it has no index. */
List *
split_leaf_by_key(const Splitter *splitter, RemoteRelation *leaf)
{
	List *names =
		split_best_key(splitter, leaf->readable ? leaf : remote_root(splitter->remote));
	Range whole = leaf_range(splitter->remote, leaf);
	Splitter own = *splitter;
	Segment *segment;

	if (names == NIL)
		return NIL;

	own.leaves = list_make1(leaf);
	own.bytes = leaf->bytes;
	segment = linitial(
		cut_by_key(&own, make_key(&own, names, &whole), &whole, &whole, NIL, true));
	return segment->batches;
}
