/*
 * translate.c
 *		From the text of a streamed row to the values of its target.
 *
 * A column that is as it was at the start goes the way that the load took: through
 * the foreign table's name and type.  One that the source has added or changed since
 * stops the stream, until the target has it just so.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "mb/pg_wchar.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"

#include "compat.h"
#include "follow/translate.h"
#include "plan/convert.h"
#include "plan/filter.h"
#include "source/decode.h"
#include "source/foreign.h"
#include "util/json.h"
#include "util/names.h"

#define LONGEST_VALUE_SHOWN 100

typedef struct Input
{
	FmgrInfo function;
	Oid parameter;
	int32 typmod;
} Input;

typedef struct Field
{
	int foreign; /* the column's position in each, or -1 */
	int target;
	Input as_foreign; /* only with a cast, or for the filter */
	Input as_target;  /* only without a cast */
	ExprState *cast;
	bool is_filtered;
} Field;

typedef struct Ends
{
	Relation foreign;
	Relation target;
	List *remote_names; /* of the foreign table's columns */
	List *target_names;
	Jsonb *original; /* the source's columns at the start */
} Ends;

static Input
input_for(Oid type, int32 typmod)
{
	Input input = {.typmod = typmod};
	Oid function;

	getTypeInputInfo(type, &function, &input.parameter);
	fmgr_info(function, &input.function);
	return input;
}

static void
report_changed(const Translation *translation, const char *column, const char *what,
			   const char *remedy)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("column \"%s\" was %s on the source", column, what),
			errhint("%s %s, then resume the job.", remedy,
					table_target_name(translation->table)));
}

static int
position_of(const List *names, const char *name)
{
	for (int i = 0; i < list_length(names); i++)
		if (strcmp(list_nth(names, i), name) == 0)
			return i;
	return -1;
}

/* Of a type that is not built in, we can tell only that much. */
static bool
has_sent_type(Form_pg_attribute stored, const SentColumn *column)
{
	if (column->type >= FirstGenbkiObjectId)
		return stored->atttypid >= FirstGenbkiObjectId || stored->atttypid == TEXTOID;
	return stored->atttypid == column->type &&
		   (stored->atttypmod == column->typmod || stored->atttypmod < 0);
}

/* The value has been read as the base type of the foreign table's column. */
static ExprState *
plan_cast(Form_pg_attribute declared, Form_pg_attribute stored)
{
	Var *column =
		makeVar(1, declared->attnum, declared->atttypid, -1, declared->attcollation, 0);
	RelabelType *value =
		makeRelabelType((Expr *) column, getBaseType(declared->atttypid), -1,
						declared->attcollation, COERCE_IMPLICIT_CAST);

	return ExecInitExpr(expression_planner(convert_value((Expr *) value, stored->atttypid,
														 stored->atttypmod, true)),
						NULL);
}

static void
plan_field(Translation *translation, const Ends *ends, const SentColumn *column,
		   Field *field)
{
	const char *original = json_text(ends->original, column->name);
	bool is_as_it_was =
		original != NULL &&
		strcmp(original, psprintf("%u %d", column->type, column->typmod)) == 0;
	Form_pg_attribute declared = NULL;
	Form_pg_attribute stored;

	field->target = -1;
	field->foreign = position_of(ends->remote_names, column->name);
	if (field->foreign >= 0)
	{
		declared = TupleDescAttr(ends->foreign->rd_att, field->foreign);
		field->as_foreign = input_for(getBaseType(declared->atttypid), -1);
	}
	else if (original != NULL)
		return; /* left out on purpose */

	field->target = names_match(ends->target_names,
								declared ? NameStr(declared->attname) : column->name);
	if (field->target < 0)
		report_changed(translation, column->name, original ? "not dropped" : "added",
					   "Add it, with its values, to");
	stored = TupleDescAttr(ends->target->rd_att, field->target);
	if (!is_as_it_was && !has_sent_type(stored, column))
		report_changed(translation, column->name, "given another type",
					   "Give it the same type in");

	if (stored->attgenerated && !column->is_identity)
		field->target = -1;
	else if (!is_as_it_was || declared == NULL ||
			 getBaseType(declared->atttypid) == stored->atttypid)
		field->as_target = input_for(stored->atttypid, stored->atttypmod);
	else
		field->cast = plan_cast(declared, stored);
}

static void
plan_defaults(Translation *translation, const Ends *ends)
{
	ListCell *cell;

	for (int i = 0; i < ends->target->rd_att->natts; i++)
		translation->keeps[i] = true;
	for (int i = 0; i < translation->sent->column_count; i++)
		if (translation->fields[i].target >= 0)
			translation->keeps[translation->fields[i].target] = false;

	foreach (cell, ends->remote_names)
	{
		const char *name = NameStr(
			TupleDescAttr(ends->foreign->rd_att, foreach_current_index(cell))->attname);
		int fed = lfirst(cell) && json_get(ends->original, lfirst(cell)) ?
					  names_match(ends->target_names, name) :
					  -1;

		if (fed >= 0 && translation->keeps[fed] &&
			!TupleDescAttr(ends->target->rd_att, fed)->attgenerated)
			report_changed(translation, lfirst(cell), "dropped or renamed",
						   "Do the same in");
	}

	for (int i = 0; i < ends->target->rd_att->natts; i++)
	{
		Form_pg_attribute stored = TupleDescAttr(ends->target->rd_att, i);
		Node *value =
			translation->keeps[i] && !stored->attisdropped && !stored->attgenerated ?
				build_column_default(ends->target, i + 1) :
				NULL;

		if (value != NULL)
			translation->defaults[i] =
				ExecInitExpr(expression_planner((Expr *) value), NULL);
	}
}

static void
plan_filter(Translation *translation, Relation foreign)
{
	Node *filter = filter_parse_folded(foreign, translation->table->filter);
	Bitmapset *columns = NULL;

	pull_varattnos(filter, 1, &columns);
	for (int i = 0; i < translation->sent->column_count; i++)
		translation->fields[i].is_filtered =
			translation->fields[i].foreign >= 0 &&
			bms_is_member(translation->fields[i].foreign + 1 -
							  FirstLowInvalidHeapAttributeNumber,
						  columns);
	translation->filter =
		ExecInitQual(list_make1(expression_planner((Expr *) filter)), NULL);
}

/* With the whole row for its identity, the columns that the target has will do. */
static void
plan_identity(Translation *translation, Relation target)
{
	const SentRelation *sent = translation->sent;

	for (int i = 0; i < sent->column_count; i++)
	{
		int position = translation->fields[i].target;

		if (!sent->columns[i].is_identity)
			continue;
		if (position >= 0 && !(sent->is_identified_in_full &&
							   TupleDescAttr(target->rd_att, position)->attgenerated))
			translation->identity = lappend_int(translation->identity, position + 1);
		else if (!sent->is_identified_in_full)
			report_changed(translation, sent->columns[i].name,
						   "made part of the replica identity",
						   "Add it to the foreign table and to");
	}

	/* Partitions that order their columns differently can then share a lookup. */
	list_sort(translation->identity, list_int_cmp);
}

static TupleTableSlot *
null_row(Relation rel)
{
	return ExecStoreAllNullTuple(MakeSingleTupleTableSlot(
		CreateTupleDescCopy(RelationGetDescr(rel)), &TTSOpsVirtual));
}

/* Everything is in the current memory context, and needs no closing. */
Translation *
translate_begin(const JobTable *table, const SentRelation *sent, Relation target)
{
	Translation *translation = palloc0(sizeof(Translation));
	Ends ends = {table_open(table->source, AccessShareLock), target, NIL,
				 mapping_column_names(target), json_child(table->followed, "columns")};

	for (int i = 0; i < ends.foreign->rd_att->natts; i++)
		ends.remote_names = lappend(ends.remote_names,
									TupleDescAttr(ends.foreign->rd_att, i)->attisdropped ?
										NULL :
										foreign_remote_column(ends.foreign, i + 1));

	translation->table = table;
	translation->sent = sent;
	translation->row = null_row(target);
	translation->source = null_row(ends.foreign);
	translation->keeps = palloc(sizeof(bool) * target->rd_att->natts);
	translation->defaults = palloc0(sizeof(ExprState *) * target->rd_att->natts);
	translation->fields = palloc0(sizeof(Field) * sent->column_count);
	translation->context = CreateStandaloneExprContext();
	translation->context->ecxt_scantuple = translation->source;

	for (int i = 0; i < sent->column_count; i++)
		plan_field(translation, &ends, &sent->columns[i], &translation->fields[i]);
	plan_defaults(translation, &ends);
	plan_identity(translation, target);
	if (table->filter != NULL)
		plan_filter(translation, ends.foreign);
	table_close(ends.foreign, AccessShareLock);
	return translation;
}

/* Between changes.  The calls below allocate in the memory that this makes current. */
void
translate_reset(Translation *translation)
{
	ResetExprContext(translation->context);
	MemoryContextSwitchTo(translation->context->ecxt_per_tuple_memory);
	memset(translation->row->tts_isnull, true,
		   translation->row->tts_tupleDescriptor->natts);
}

static void
read_value(Input *input, SentValue value, TupleTableSlot *slot, int position)
{
	char *text = NULL;

	if (value.length >= 0)
	{
		verify_text(value.text, value.length);
		text = memcpy(palloc(value.length + 1), value.text, value.length);
		text[value.length] = '\0';
	}
	slot->tts_values[position] =
		InputFunctionCall(&input->function, text, input->parameter, input->typmod);
	slot->tts_isnull[position] = text == NULL;
}

static void
translate_field(Translation *translation, Field *field, SentValue value)
{
	TupleTableSlot *row = translation->row;

	if (field->cast == NULL)
	{
		read_value(&field->as_target, value, row, field->target);
		return;
	}
	read_value(&field->as_foreign, value, translation->source, field->foreign);
	row->tts_values[field->target] =
		ExecEvalExpr(field->cast, translation->context, &row->tts_isnull[field->target]);
}

void
translate_identity(Translation *translation, const SentValue *values)
{
	for (int i = 0; i < translation->sent->column_count; i++)
		if (translation->sent->columns[i].is_identity &&
			translation->fields[i].target >= 0)
			translate_field(translation, &translation->fields[i], values[i]);
}

void
translate_row(Translation *translation, const SentValue *values)
{
	for (int i = 0; i < translation->sent->column_count; i++)
	{
		Field *field = &translation->fields[i];

		if (field->target >= 0 &&
			!(translation->keeps[field->target] = values[i].length == VALUE_UNCHANGED))
			translate_field(translation, field, values[i]);
	}
}

void
translate_add_defaults(Translation *translation)
{
	TupleTableSlot *row = translation->row;

	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
		if (translation->defaults[i] != NULL)
			row->tts_values[i] = ExecEvalExpr(translation->defaults[i],
											  translation->context, &row->tts_isnull[i]);
}

bool
translate_passes_filter(Translation *translation, const SentValue *values)
{
	for (int i = 0; translation->filter && i < translation->sent->column_count; i++)
	{
		Field *field = &translation->fields[i];

		if (field->is_filtered)
			read_value(&field->as_foreign, values[i], translation->source,
					   field->foreign);
	}
	return ExecQual(translation->filter, translation->context);
}

/* Was a value left unsent that the filter needs, or else an insert? */
bool
translate_lacks_values(const Translation *translation, const SentValue *values,
					   bool for_filter)
{
	for (int i = 0; i < translation->sent->column_count; i++)
		if (values[i].length == VALUE_UNCHANGED &&
			(for_filter ? translation->fields[i].is_filtered :
						  translation->fields[i].target >= 0))
			return true;
	return false;
}

/* The row's identity, as "(a, b)=(1, 2)". */
char *
translate_describe(const Translation *translation, const SentValue *values)
{
	List *names = NIL;
	List *texts = NIL;

	for (int i = 0; i < translation->sent->column_count; i++)
		if (translation->sent->columns[i].is_identity)
		{
			names = lappend(names, translation->sent->columns[i].name);
			texts =
				lappend(texts, values[i].length < 0 ?
								   "null" :
								   pnstrdup(values[i].text,
											pg_mbcliplen(values[i].text, values[i].length,
														 LONGEST_VALUE_SHOWN)));
		}
	return psprintf("(%s)=(%s)", names_join(names, ", "), names_join(texts, ", "));
}
