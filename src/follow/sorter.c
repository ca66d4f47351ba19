/*
 * sorter.c
 *		Sorting the stream's messages into the spool, by the job's tables.
 *
 * Any applier may get any batch, so each batch describes the relations that it uses.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "compat.h"
#include "follow/origin.h"
#include "follow/sorter.h"
#include "follow/truncate.h"
#include "source/decode.h"
#include "target/inspect.h"
#include "util/json.h"

/* The kind, then a start, an end and a time of eight bytes each. */
#define DATA_HEADER_SIZE 25
#define KEEPALIVE_SIZE 18
#define BEGIN_SIZE 21

typedef struct Followed
{
	int number;
	Oid root;
	List *leaves; /* see origin.c */
	bool fires_triggers;
	bool is_filtered;
} Followed;

typedef struct Known
{
	Oid oid;
	Followed *table;	   /* NULL if it is not the job's */
	MemoryContext context; /* of the three below */
	SentRelation *sent;
	char *description;
	int description_length;
	uint64 described_in; /* the last batch that has it */
} Known;

typedef struct SorterState
{
	MemoryContext context;
	Source *source;
	HTAB *relations;
	List *tables;
	List *growing_roots;

	/* of the transaction at hand */
	TransactionId xid;
	char begin[BEGIN_SIZE];
	bool is_begin_spooled;
	bool has_changes;
} SorterState;

/* The entry, which is made if there is none. */
static Known *
enter_relation(SorterState *state, Oid oid)
{
	bool found;
	Known *known = hash_search(state->relations, &oid, HASH_ENTER, &found);

	if (!found)
		*known = (Known){oid};
	return known;
}

static void
add_leaf(SorterState *state, Followed *table, Known *leaf)
{
	MemoryContext old = MemoryContextSwitchTo(state->context);

	leaf->table = table;
	table->leaves = lappend_oid(table->leaves, leaf->oid);
	MemoryContextSwitchTo(old);
}

static void
enter_table(SorterState *state, const JobTable *table)
{
	Followed *followed = MemoryContextAllocZero(state->context, sizeof(Followed));
	bool grows = json_bool(table->followed, "grows");
	MemoryContext old;

	follow_check_ends(table);
	followed->number = table->number;
	followed->root = (Oid) json_int(table->followed, "root", 0);
	followed->is_filtered = table->filter != NULL;
	followed->fires_triggers = target_inspect(table->target)->fires_as_replica;
	foreach_ptr (char, leaf, json_keys(json_child(table->followed, "leaves")))
		add_leaf(state, followed, enter_relation(state, atooid(leaf)));

	old = MemoryContextSwitchTo(state->context);
	state->tables = lappend(state->tables, followed);
	if (grows)
		state->growing_roots = lappend_oid(state->growing_roots, followed->root);
	MemoryContextSwitchTo(old);
}

/* In a transaction.  It lasts as long as the process, and "source" must too. */
Sorter *
sorter_create(const List *tables, Source *source, XLogRecPtr position)
{
	MemoryContext context = AllocSetContextCreate(TopMemoryContext, "bulkload sorter",
												  ALLOCSET_DEFAULT_SIZES);
	HASHCTL shape = {.keysize = sizeof(Oid), .entrysize = sizeof(Known), .hcxt = context};
	Sorter *sorter = MemoryContextAllocZero(context, sizeof(Sorter));
	SorterState *state = MemoryContextAllocZero(context, sizeof(SorterState));

	*sorter = (Sorter){.spool = spool_create(), .position = position, .state = state};
	state->context = context;
	state->source = source;
	state->relations = hash_create("bulkload relations", 64, &shape,
								   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);

	foreach_ptr (JobTable, table, tables)
		enter_table(state, table);
	return sorter;
}

/*
 * A new partition of one of our tables, or something else in the user's publication.
 * That is described again if it is attached later.
 */
static void
meet_relation(Sorter *sorter, Known *known)
{
	SorterState *state = sorter->state;
	Oid root;

	origin_await_visible(state->source, state->xid);
	root = origin_root_of(state->source, known->oid, state->growing_roots);
	foreach_ptr (Followed, table, state->tables)
		if (table->root == root)
		{
			char *message = memcpy(palloc(known->description_length), known->description,
								   known->description_length);

			add_leaf(state, table, known);
			message[0] = MESSAGE_NEW_LEAF;
			spool_add(sorter->spool, table->number, message, known->description_length);
			sorter->needs_care = state->has_changes = true;
		}
}

static void
take_relation(Sorter *sorter, const char *message, int length)
{
	SorterState *state = sorter->state;
	Known *known = enter_relation(state, message_relation(message, length)->oid);
	MemoryContext old;

	/* After DDL, the spool may not know a row for the same as before. */
	if (known->table != NULL && known->sent != NULL &&
		(length != known->description_length ||
		 memcmp(message, known->description, length) != 0))
		sorter->needs_care = true;

	if (known->context == NULL)
		known->context = AllocSetContextCreate(state->context, "bulkload relation",
											   ALLOCSET_SMALL_SIZES);
	MemoryContextReset(known->context);

	old = MemoryContextSwitchTo(known->context);
	known->sent = message_relation(message, length);
	known->description = memcpy(palloc(length), message, length);
	known->description_length = length;
	known->described_in = 0;
	MemoryContextSwitchTo(old);

	if (known->table == NULL && state->growing_roots != NIL)
		meet_relation(sorter, known);
}

static Known *
described_relation(const SorterState *state, Oid oid)
{
	Known *known = hash_search(state->relations, &oid, HASH_FIND, NULL);

	if (known == NULL || known->sent == NULL)
		report_malformed("A change is to a relation that was not described.");
	return known;
}

static void
take_change(Sorter *sorter, const char *message, int length, uint64 committed)
{
	Known *known = described_relation(sorter->state, length > (int) sizeof(Oid) ?
														 read_uint32(message + 1) :
														 InvalidOid);

	if (known->table == NULL)
		return;
	if (known->described_in != spool_number(sorter->spool))
		spool_add(sorter->spool, known->table->number, known->description,
				  known->description_length);
	known->described_in = spool_number(sorter->spool);

	/* A row that a filter lets in may have to be fetched, once its transaction shows. */
	if (known->table->is_filtered && !sorter->state->is_begin_spooled)
	{
		spool_add(sorter->spool, 0, sorter->state->begin, BEGIN_SIZE);
		sorter->state->is_begin_spooled = true;
	}

	spool_add_change(sorter->spool, known->table->number, known->sent, message, length,
					 committed);

	/*
	 * With a full identity, the spool cannot tell that two rows had one key in turn.
	 * The target would object to a wrong order, but not to rows that a filter keeps out.
	 */
	sorter->needs_care |=
		known->table->fires_triggers ||
		(known->table->is_filtered && known->sent->is_identified_in_full);
	sorter->state->has_changes = true;
}

static void
add_clear(Sorter *sorter, const Followed *table, const char *partition,
		  const char *condition)
{
	StringInfoData message;

	initStringInfo(&message);
	appendStringInfo(&message, "%c%s%c%s", MESSAGE_CLEAR, partition, '\0', condition);
	spool_add(sorter->spool, table->number, message.data, message.len + 1);
	sorter->needs_care = sorter->state->has_changes = true;
}

static void
clear_leaves(Sorter *sorter, const Followed *table, const List *truncated)
{
	SorterState *state = sorter->state;
	Truncation truncation = {table->root, table->leaves,
							 list_difference_oid(table->leaves, truncated)};

	if (truncation.spared == NIL)
	{
		add_clear(sorter, table, "", "");
		return;
	}
	foreach_oid (leaf, truncated)
	{
		Known *known = described_relation(state, leaf);

		if (known->table == table)
			add_clear(sorter, table, known->sent->name,
					  truncate_condition(state->source, leaf, &truncation));
	}
}

static void
take_truncate(Sorter *sorter, const char *message, int length)
{
	List *truncated = message_truncated(message, length);
	List *tables = NIL;

	foreach_oid (oid, truncated)
		tables =
			list_append_unique_ptr(tables, described_relation(sorter->state, oid)->table);
	foreach_ptr (Followed, table, list_delete_ptr(tables, NULL))
		clear_leaves(sorter, table, truncated);
}

static void
take_commit(Sorter *sorter, const char *message, int length)
{
	Commit commit = message_commit(message, length);

	if (sorter->state->has_changes)
	{
		spool_add(sorter->spool, 0, message, length);
		if (sorter->first_commit_at == 0)
			sorter->first_commit_at = commit.at;
	}
	sorter->position = commit.end_lsn;
	sorter->in_transaction = sorter->state->has_changes = false;
}

/* One message of the replication protocol.  "committed" is the last batch known to be. */
void
sorter_take(Sorter *sorter, const char *data, int length, uint64 committed)
{
	if (data[0] == 'k' && length >= KEEPALIVE_SIZE)
	{
		if (!sorter->in_transaction)
			sorter->position = Max(sorter->position, read_uint64(data + 1));
		return;
	}
	if (data[0] != 'w' || length <= DATA_HEADER_SIZE)
		report_malformed("A replication message is of no known kind.");
	data += DATA_HEADER_SIZE;
	length -= DATA_HEADER_SIZE;

	switch (data[0])
	{
		case MESSAGE_BEGIN:
			sorter->in_transaction = true;
			sorter->state->xid = message_begin(data, length);
			memcpy(sorter->state->begin, data, BEGIN_SIZE);
			sorter->state->is_begin_spooled = false;
			break;
		case MESSAGE_RELATION:
			take_relation(sorter, data, length);
			break;
		case MESSAGE_INSERT:
		case MESSAGE_UPDATE:
		case MESSAGE_DELETE:
			take_change(sorter, data, length, committed);
			break;
		case MESSAGE_TRUNCATE:
			take_truncate(sorter, data, length);
			break;
		case MESSAGE_COMMIT:
			take_commit(sorter, data, length);
			break;
		default:
			break; /* types and origins */
	}
}

void
sorter_close_batch(Sorter *sorter)
{
	spool_close_batch(sorter->spool);
	sorter->needs_care = false;
	sorter->first_commit_at = 0;
}
