/*
 * apply.h
 *		Running a mode's statement from a work table into a live target.
 */
#ifndef BULKLOAD_APPLY_H
#define BULKLOAD_APPLY_H

#include "access/attmap.h"
#include "access/tupdesc.h"

#include "target/bad_row.h"
#include "target/counts.h"

typedef enum Verb
{
	VERB_INSERT,
	VERB_UPSERT,
	VERB_DELETE,
	VERB_MERGE
} Verb;

typedef struct Statement
{
	Verb verb;
	Oid target;
	TupleDesc staged; /* the work table's columns */
	List *key;		  /* names of the target's columns */
	List *staged_key; /* and of the work table's that match them */
	const char *merge_clauses;
	const char *sharded_by; /* a column that is never null, and is joined on plainly */
	bool only; /* the target's inheritance children have sources of their own */
} Statement;

/* statement.c */
extern char *statement_text(const Statement *statement, const char *rows);
extern char *statement_update_text(const Statement *statement, const char *rows);
extern char *statement_insert_text(const Statement *statement, const char *rows);
extern void statement_check_text(const Statement *statement, const char *sql);
extern void statement_check(const Statement *statement);
extern bool statement_spans_source(const Statement *statement);
extern bool statement_deletes(const Statement *statement);
extern bool statement_is_divisible(const Statement *statement);
extern char *statement_repeated_key(const Statement *statement, Oid work);

/* Some pages of a work table, and what applying them did. */
typedef struct Portion
{
	const Statement *statement;
	Oid work;
	RowSpan span;
	List *left_out; /* BadRows */
	ApplyCounts counts;
} Portion;

/* apply.c */
extern bool apply_can_use_index(const Portion *portion);
extern ApplyCounts apply_span(const Portion *portion, RowSpan span, int eflags);
extern ErrorData *apply_attempt(Verb verb, void (*function)(void *), void *argument);
extern void apply_batch(Portion *portion, BadRowSink *sink);
extern void apply_check_constraints_at_once(void);

/* bulk_append.c */
extern AttrMap *bulk_append_map(const Portion *portion);
extern int64 bulk_append(const Portion *portion, AttrMap *map, RowSpan span);

/* changed_rows.c */
extern bool changed_rows(const Portion *portion, RowSpan span, Datum *tids);

/* apply_together.c */
extern void apply_together(const List *portions, BadRowSink *sink, int64 tolerated);

#endif
