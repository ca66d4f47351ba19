/*
 * fault.c
 *		Errors as values: catching them, sorting them by remedy, storing them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"

#include "util/fault.h"
#include "util/json.h"

#define FIRST_DELAY_MS 50
#define LONGEST_DELAY_MS 10000

/* Citus gives no telling SQLSTATE when a node goes away in mid-statement. */
static bool
is_from_citus_link(const ErrorData *error)
{
	static const char *const files[] = {"remote_commands.c", "remote_transaction.c",
										"multi_copy.c", "adaptive_executor.c",
										"placement_connection.c"};

	for (int i = 0; error->filename && i < lengthof(files); i++)
		if (strcmp(error->filename, files[i]) == 0)
			return true;
	return false;
}

FaultKind
fault_kind(const ErrorData *error)
{
	switch (error->sqlerrcode)
	{
		case ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION:
		case ERRCODE_FDW_UNABLE_TO_ESTABLISH_CONNECTION:
			return FAULT_SOURCE_AWAY;
		case ERRCODE_SNAPSHOT_LOST:
		case ERRCODE_SOURCE_LOCKED:
		case ERRCODE_WORK_TABLE_LOST:
			return FAULT_SNAPSHOT;
		case ERRCODE_CLAIM_LOST:
		case ERRCODE_LOCK_NOT_AVAILABLE:
		case ERRCODE_OUT_OF_MEMORY:
		case ERRCODE_TOO_MANY_CONNECTIONS:
		case ERRCODE_FDW_UNABLE_TO_CREATE_EXECUTION:
			return FAULT_PASSING;
		case ERRCODE_INTERNAL_ERROR:
		case ERRCODE_IO_ERROR:
			return is_from_citus_link(error) ? FAULT_PASSING : FAULT_LASTING;
		case ERRCODE_DISK_FULL:
			return FAULT_DISK_FULL;
		case ERRCODE_PROTOCOL_VIOLATION:
			return FAULT_LASTING;
		case ERRCODE_WITH_CHECK_OPTION_VIOLATION:
		case ERRCODE_PROGRAM_LIMIT_EXCEEDED:
			return FAULT_BAD_ROW;
		default:
			break;
	}

	switch (ERRCODE_TO_CATEGORY(error->sqlerrcode))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_OPERATOR_INTERVENTION:
			return FAULT_PASSING;
		case ERRCODE_DATA_EXCEPTION:
		case ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION:
		case ERRCODE_PLPGSQL_ERROR:
			return FAULT_BAD_ROW;
		default:
			return FAULT_LASTING;
	}
}

/*
 * Could a row be set aside for this error?  Besides bad data, that is a policy's
 * veto and whatever a user's function raises on purpose, under any SQLSTATE.
 */
bool
fault_blames_row(const ErrorData *error)
{
	const char *origin = error->funcname ? error->funcname : "";
	FaultKind kind = fault_kind(error);

	return kind == FAULT_BAD_ROW ||
		   (kind == FAULT_LASTING && (strcmp(origin, "exec_stmt_raise") == 0 ||
									  strcmp(origin, "ExecWithCheckOptions") == 0));
}

/* How long to wait before trying again: growing, capped, and out of step with others. */
long
fault_delay_ms(int failures)
{
	long delay = Min((long) FIRST_DELAY_MS << Min(failures, 16), LONGEST_DELAY_MS);

	return (long) pg_prng_uint64_range(&pg_global_prng_state, delay / 2, delay);
}

Jsonb *
fault_to_json(const ErrorData *error)
{
	Jsonb *json = json_with_text(NULL, "sqlstate", unpack_sql_state(error->sqlerrcode));

	json = json_with_text(json, "message", error->message);
	json = json_with_text(json, "detail", error->detail);
	json = json_with_text(json, "hint", error->hint);
	return json_with_text(json, "context", error->context);
}

ErrorData *
fault_make(int sqlstate, const char *message, const char *hint)
{
	ErrorData *error = palloc0(sizeof(ErrorData));

	error->elevel = ERROR;
	error->sqlerrcode = sqlstate;
	error->message = pstrdup(message);
	error->hint = hint ? pstrdup(hint) : NULL;
	return error;
}

ErrorData *
fault_from_json(Jsonb *json)
{
	const char *s = json_text(json, "sqlstate");
	ErrorData *error = fault_make(MAKE_SQLSTATE(s[0], s[1], s[2], s[3], s[4]),
								  json_text(json, "message"), json_text(json, "hint"));

	error->detail = json_text(json, "detail");
	error->context = json_text(json, "context");
	return error;
}

Attempt
attempt_begin(void)
{
	Attempt attempt = {CurrentMemoryContext, CurrentResourceOwner};

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(attempt.context);
	return attempt;
}

void
attempt_keep(Attempt attempt)
{
	ReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(attempt.context);
	CurrentResourceOwner = attempt.owner;
}

/* Roll back, which also gives up the locks that were taken meanwhile. */
void
attempt_undo(Attempt attempt)
{
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(attempt.context);
	CurrentResourceOwner = attempt.owner;
}

/* For use in PG_CATCH: roll back, and return the error. */
ErrorData *
attempt_catch(Attempt attempt)
{
	ErrorData *error;

	MemoryContextSwitchTo(attempt.context);
	error = CopyErrorData();
	FlushErrorState();
	attempt_undo(attempt);
	return error;
}

static ErrorData *
call_and_end(void (*function)(void *), void *argument, void (*end)(Attempt))
{
	Attempt attempt = attempt_begin();

	PG_TRY();
	{
		function(argument);
	}
	PG_CATCH();
	{
		return attempt_catch(attempt);
	}
	PG_END_TRY();
	end(attempt);
	return NULL;
}

/* Call a function in a subtransaction; returns its error, or NULL. */
ErrorData *
attempt_call(void (*function)(void *), void *argument)
{
	return call_and_end(function, argument, attempt_keep);
}

/* Likewise, but keep nothing, not even locks. */
ErrorData *
attempt_dry_run(void (*function)(void *), void *argument)
{
	return call_and_end(function, argument, attempt_undo);
}
