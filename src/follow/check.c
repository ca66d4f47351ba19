/*
 * check.c
 *		What has to hold for a job that follows, beyond what its plan has checked.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"

#include "compat.h"
#include "follow/origin.h"
#include "util/json.h"
#include "util/names.h"

/* Each change goes to one target. */
void
follow_check_distinct(const List *tables)
{
	HASHCTL shape = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Oid), .hcxt = CurrentMemoryContext};
	HTAB *seen = hash_create("bulkload followed leaves", 64, &shape,
							 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	foreach_ptr (JobTable, table, tables)
	{
		Jsonb *leaves = json_child(table->followed, "leaves");

		foreach_ptr (char, leaf, json_keys(leaves))
		{
			Oid oid = atooid(leaf);
			bool found;

			(void) hash_search(seen, &oid, HASH_ENTER, &found);
			if (found)
				ereport(
					ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot follow: the rows of %s go to more than one target",
						   json_text(leaves, leaf)),
					errhint("Cancel the job, and start one for each of those targets."));
		}
	}
}

/* Call with the target locked, for an answer that lasts. */
void
follow_check_ends(const JobTable *table)
{
	bool has_source = get_rel_name(table->source) != NULL;

	if (!has_source || get_rel_name(table->target) == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("cannot follow: %s was dropped",
					   has_source ? table_target_name(table) : table->source_name),
				errhint("Take the table out with bulkload_skip(), or cancel the job."));
}

/* The stream says nothing of a table that is replaced, or leaves the publication. */
void
follow_check_still_published(Source *source, const char *publication,
							 const JobTable *table)
{
	const char *root = json_text(table->followed, "root");

	if (source_ask(
			source,
			psprintf(
				"SELECT 1 WHERE to_regclass(%s)::oid IS DISTINCT FROM %s::oid OR EXISTS ("
				"  SELECT FROM pg_class WHERE oid = ANY ('{%s}')"
				"    AND (oid = %s::oid OR oid IN (SELECT inhrelid FROM pg_inherits))"
				"    AND (relnamespace, relname) NOT IN ("
				"      SELECT n.oid, tablename FROM pg_publication_tables"
				"      JOIN pg_namespace n ON nspname = schemaname WHERE pubname = %s))",
				quote_literal_cstr(table->remote_name), root,
				names_join(json_keys(json_child(table->followed, "leaves")), ","), root,
				quote_literal_cstr(publication))) != NIL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"cannot follow: %s was dropped, renamed or taken out of the publication on the source",
				table->remote_name),
			errhint(
				"Take the table out with bulkload_skip(), and load it again if it is needed."));
}
