/*
 * sequences.c
 *		Where the sequences that feed a target have to be.
 */
#include "postgres.h"

#include "access/table.h"

#include "catalog/work.h"
#include "compat.h"
#include "plan/columns.h"
#include "plan/plan.h"
#include "shard/shard.h"
#include "source/foreign.h"
#include "target/sequence.h"
#include "util/json.h"
#include "util/names.h"

/* For each Feed, the position that its sequence must pass, wherever the rows are. */
Jsonb *
plan_sequence_positions(const JobTable *table)
{
	Relation foreign = table_open(table->source, AccessShareLock);
	List *names = mapping_column_names(foreign);
	Jsonb *positions = NULL;

	citus_settle(table->target);
	foreach_ptr (Feed, feed, sequence_feeds(table->target))
	{
		int source = names_match(names, feed->column) + 1;
		const char *copied = NULL;
		List *relations = NIL;

		if (source != 0 && feed->table == table->target)
			copied = json_text(table->source_sequences,
							   foreign_remote_column(foreign, source));
		foreach_oid (leaf, target_leaves(feed->table))
		{
			Work *work = work_for_leaf(table->job_id, leaf);

			relations =
				lappend_oid(relations, work ? stage_or_work_table(work->relid) : leaf);
		}
		positions = json_with_text(
			positions, feed->key,
			sequence_position(feed, target_owner(table->target), relations, copied));
	}
	table_close(foreign, AccessShareLock);
	return positions;
}
