/*
 * fault.h
 *		Errors as values: catching them, sorting them by remedy, storing them.
 */
#ifndef BULKLOAD_FAULT_H
#define BULKLOAD_FAULT_H

#include "utils/jsonb.h"
#include "utils/resowner.h"

/* Conditions that bulkload raises to itself. */
#define ERRCODE_SNAPSHOT_LOST MAKE_SQLSTATE('5', '5', 'B', 'L', '1')
#define ERRCODE_WORK_TABLE_LOST MAKE_SQLSTATE('5', '5', 'B', 'L', '2')
#define ERRCODE_CLAIM_LOST MAKE_SQLSTATE('5', '5', 'B', 'L', '3')
#define ERRCODE_SOURCE_LOCKED MAKE_SQLSTATE('5', '5', 'B', 'L', '4')

typedef enum FaultKind
{
	FAULT_SOURCE_AWAY, /* wait, for up to reconnect_timeout */
	FAULT_SNAPSHOT,	   /* begin again under a new snapshot */
	FAULT_PASSING,	   /* retry, up to max_attempts times */
	FAULT_BAD_ROW,	   /* the data is at fault; other batches may do better */
	FAULT_DISK_FULL,
	FAULT_LASTING
} FaultKind;

extern FaultKind fault_kind(const ErrorData *error);
extern bool fault_blames_row(const ErrorData *error);
extern long fault_delay_ms(int failures);

extern Jsonb *fault_to_json(const ErrorData *error);
extern ErrorData *fault_from_json(Jsonb *json);
extern ErrorData *fault_make(int sqlstate, const char *message, const char *hint);

/* A subtransaction, for going on after an error. */
typedef struct Attempt
{
	MemoryContext context;
	ResourceOwner owner;
} Attempt;

extern Attempt attempt_begin(void);
extern void attempt_keep(Attempt attempt);
extern void attempt_undo(Attempt attempt);
extern ErrorData *attempt_catch(Attempt attempt);
extern ErrorData *attempt_call(void (*function)(void *), void *argument);
extern ErrorData *attempt_dry_run(void (*function)(void *), void *argument);

#endif
