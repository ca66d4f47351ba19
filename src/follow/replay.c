/*
 * replay.c
 *		Applying the records of a batch to their targets.
 *
 * Each target's code runs as its owner.  Foreign keys are not checked: the source
 * has done that, and readers see only whole transactions.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"

#include "compat.h"
#include "follow/origin.h"
#include "follow/replay.h"
#include "follow/translate.h"
#include "follow/truncate.h"
#include "shard/shard.h"
#include "source/foreign.h"
#include "target/apply.h"
#include "target/inspect.h"
#include "target/replica.h"
#include "util/progress.h"
#include "util/sql.h"

#define REPORT_EVERY 1024

typedef struct Target
{
	int table_no;
	JobTable *table;
	Oid owner;
	LiveTable *live; /* NULL while it is closed */
} Target;

/* A relation of the source; several may have one target. */
typedef struct Inflow
{
	Oid relation;
	const Record *description;
	Translation *translation; /* NULL until it is needed */
} Inflow;

typedef struct ReplayState
{
	MemoryContext context;
	HTAB *targets;
	HTAB *inflows;
	Oid last_owner;
	TransactionId xid; /* on the source; known only for changes under a filter */
	Change change;
} ReplayState;

Replay *
replay_begin(const Job *job)
{
	HASHCTL shape = {.keysize = sizeof(int),
					 .entrysize = sizeof(Target),
					 .hcxt = CurrentMemoryContext};
	int flags = HASH_ELEM | HASH_BLOBS | HASH_CONTEXT;
	Replay *replay = palloc0(sizeof(Replay));

	replay->job = job;
	replay->state = palloc(sizeof(ReplayState));
	replay->state->context = CurrentMemoryContext;
	replay->state->targets = hash_create("bulkload targets", 16, &shape, flags);
	shape.entrysize = sizeof(Inflow);
	replay->state->inflows = hash_create("bulkload inflows", 16, &shape, flags);
	replay->state->last_owner = GetUserId();

	/* Deferrable constraints are checked by replay_end(), or after each transaction. */
	apply_check_constraints_at_once();
	AfterTriggerBeginQuery();
	return replay;
}

static Target *
find_target(Replay *replay, int table_no)
{
	bool found;
	Target *target = hash_search(replay->state->targets, &table_no, HASH_ENTER, &found);

	if (!found)
	{
		*target = (Target){table_no, table_get(replay->job->id, table_no)};
		replay->table = target->table;
		LockRelationOid(target->table->target, RowExclusiveLock);
		follow_check_ends(target->table);
		foreign_check_readable(target->table->source);
		target->owner = target_owner(target->table->target);
		target_check_owner(target->table->target);
	}
	replay->table = target->table;
	return target;
}

static void
fire_after_triggers(const Replay *replay)
{
	Scope scope = scope_enter(replay->state->last_owner);

	replica_fire_after_triggers();
	scope_leave(scope);
}

static void
report_missing_row(const Translation *translation, const Change *change)
{
	ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND),
			errmsg("the row to %s is missing",
				   change->kind == MESSAGE_UPDATE ? "update" : "delete"),
			errdetail("Its key is %s.", translate_describe(translation, change->before)),
			errhint("Insert the row into %s, then resume the job.",
					table_target_name(translation->table)));
}

/* Ask the source for values that the update did not send; false if the row is gone. */
static bool
complete_row(const Replay *replay, const Translation *translation, Change *change,
			 bool for_filter)
{
	Scope scope;
	bool exists;

	if (!translate_lacks_values(translation, change->after, for_filter))
		return true;
	scope = scope_enter(replay->job->owner);
	exists = origin_fetch_unchanged(translation->table, translation->sent, change->after,
									replay->state->xid);
	scope_leave(scope);
	return exists;
}

/* Under a filter, an update may bring a row in or take it out. */
static void
apply_change(const Replay *replay, LiveTable *live, Translation *translation,
			 Change *change, bool lock)
{
	bool was_there = false;
	bool belongs = change->after != NULL &&
				   complete_row(replay, translation, change, true) &&
				   translate_passes_filter(translation, change->after);

	if (change->before != NULL)
	{
		translate_identity(translation, change->before);
		was_there = live->find(live, translation->identity, translation->row, lock);
		if (!was_there && translation->filter == NULL)
			report_missing_row(translation, change);
	}

	if (was_there && !belongs)
		live->remove(live);
	else if (was_there)
	{
		translate_row(translation, change->after);
		live->update(live, translation->row, translation->keeps);
	}
	else if (belongs && complete_row(replay, translation, change, false))
	{
		translate_row(translation, change->after);
		translate_add_defaults(translation);
		live->insert(live, translation->row);
	}
}

/* Under a filter, it has to be known at once whether a row is there. */
static LiveTable *
open_live(const JobTable *table, Pass pass)
{
	if (!target_is_in_citus(table->target))
		return local_table_open(table->target);
	if (pass == PASS_CAREFUL || table->filter != NULL)
		return citus_table_open(table->target);
	return citus_batch_open(table->target);
}

static void
replay_change(Replay *replay, const Record *record, Pass pass)
{
	ReplayState *state = replay->state;
	Target *target = find_target(replay, record->table_no);
	Inflow *inflow;
	Oid user;
	int security_context;

	message_change(record->message, (int) record->length, &state->change);
	inflow = hash_search(state->inflows, &state->change.relation, HASH_FIND, NULL);

	GetUserIdAndSecContext(&user, &security_context);
	SetUserIdAndSecContext(target->owner, security_context |
											  SECURITY_LOCAL_USERID_CHANGE |
											  SECURITY_RESTRICTED_OPERATION);
	if (target->live == NULL)
		target->live = open_live(target->table, pass);
	if (inflow->translation == NULL)
		inflow->translation =
			translate_begin(target->table,
							message_relation(inflow->description->message,
											 (int) inflow->description->length),
							target->live->root);

	translate_reset(inflow->translation);
	apply_change(replay, target->live, inflow->translation, &state->change,
				 pass == PASS_CAREFUL);
	MemoryContextSwitchTo(state->context);

	/* The dispatcher knows only of the triggers that were there when it began. */
	if (pass != PASS_CAREFUL && target->live->fires)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("a trigger has to see each change in order"));
	SetUserIdAndSecContext(user, security_context);
	state->last_owner = target->owner;
}

static void
describe_inflow(Replay *replay, const Record *record)
{
	Oid relation = message_relation(record->message, (int) record->length)->oid;
	bool found;
	Inflow *inflow = hash_search(replay->state->inflows, &relation, HASH_ENTER, &found);

	if (!found || inflow->description != record)
		*inflow = (Inflow){relation, record};
}

/* The record has the name and the condition of a source's partition, or neither. */
static void
replay_clear(Replay *replay, const Record *record)
{
	Target *target = find_target(replay, record->table_no);
	const char *partition = record->message + 1;

	/* TRUNCATE refuses a table that is open, or has triggers pending. */
	fire_after_triggers(replay);
	if (target->live != NULL)
		target->live->close(target->live);
	target->live = NULL;
	truncate_apply(target->table->target, partition[0] ? partition : NULL,
				   partition + strlen(partition) + 1);
	AfterTriggerBeginQuery();
}

static void
replay_commit(Replay *replay, const Record *record, Pass pass)
{
	if (pass == PASS_CAREFUL)
	{
		fire_after_triggers(replay);
		AfterTriggerBeginQuery();
	}
	replay->commit = message_commit(record->message, (int) record->length);
	replay->end_of_whole = record_next(record);
	if (XLogRecPtrIsInvalid(replay->first_lsn))
		replay->first_lsn = replay->commit.lsn;
}

static void
count_change(Replay *replay)
{
	if (replay->changes++ % REPORT_EVERY == 0)
		progress_statement(replay_operation(replay));
	progress_beat();
	CHECK_FOR_INTERRUPTS();
}

void
replay_records(Replay *replay, const Record *first, const Record *end, Pass pass)
{
	int wanted = pass == PASS_WAITING ? RECORD_WAITS : 0;

	for (const Record *record = first; record < end; record = record_next(record))
	{
		char kind = record->message[0];

		if (kind == MESSAGE_RELATION)
			describe_inflow(replay, record);
		else if (kind == MESSAGE_NEW_LEAF)
			origin_add_leaf(replay->job->id, record->table_no,
							message_relation(record->message, (int) record->length));
		else if (kind == MESSAGE_BEGIN)
			replay->state->xid = message_begin(record->message, (int) record->length);
		else if (kind == MESSAGE_COMMIT)
			replay_commit(replay, record, pass);
		else
		{
			replay->kind = kind;
			replay->last_table_no = record->table_no;
			if (pass != PASS_CAREFUL && record->flags != wanted)
				continue;
			if (kind == MESSAGE_CLEAR)
				replay_clear(replay, record);
			else
				replay_change(replay, record, pass);
			count_change(replay);
		}
	}
	if (first < end)
		(void) find_target(replay, replay->last_table_no);
}

void
replay_end(Replay *replay)
{
	HASH_SEQ_STATUS targets;
	Target *target;

	fire_after_triggers(replay);
	hash_seq_init(&targets, replay->state->targets);
	while ((target = hash_seq_search(&targets)) != NULL)
		if (target->live != NULL)
			target->live->close(target->live);
}

/* The latest change, as in "UPDATE public.orders". */
char *
replay_operation(const Replay *replay)
{
	return psprintf("%s %s",
					replay->kind == MESSAGE_INSERT ? "INSERT" :
					replay->kind == MESSAGE_UPDATE ? "UPDATE" :
					replay->kind == MESSAGE_DELETE ? "DELETE" :
													 "TRUNCATE",
					table_target_name(replay->table));
}
