/*
 * rows.c
 *		How each column travels, and how it becomes the stored value.
 *
 * Binary COPY carries no types, so what counts is the remote column's real type.
 * A value travels in binary only if that is the foreign table's type too, and as
 * text otherwise.  The fetched row is laid out like the stored one, so that in
 * the common case it is the stored one.
 */
#include "postgres.h"

#include "access/toast_compression.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteHandler.h"
#include "utils/syscache.h"

#include "compat.h"
#include "plan/columns.h"
#include "plan/convert.h"
#include "plan/filter.h"
#include "util/json.h"

typedef struct Builder
{
	const Mapping *mapping;
	RowPlan *plan;
	int width;		/* of the fetched row so far */
	Expr **fetched; /* per foreign column: its value, once it is fetched */
} Builder;

/* Does the type's binary form mean the same on every server? */
static bool
is_portable_builtin(Oid type)
{
	Oid element = get_element_type(type);

	/*
	 * These hold OIDs, lack a binary form, do not read back all that they write,
	 * or gain codes from release to release.
	 */
	if (type == INT2VECTOROID || type == OIDVECTOROID || type == XMLOID ||
		type == ACLITEMOID || type == TSQUERYOID || type == GTSVECTOROID ||
		type == JSONPATHOID || type_is_rowtype(type) ||
		(type != OIDOID && IsBinaryCoercible(type, OIDOID) && type != INT4OID))
		return false;
	return !OidIsValid(element) || is_portable_builtin(element);
}

static bool
has_all_labels(Oid type, Jsonb *labels)
{
	foreach_ptr (char, label, json_keys(labels))
		if (!SearchSysCacheExists2(ENUMTYPOIDNAME, ObjectIdGetDatum(type),
								   CStringGetDatum(label)))
			return false;
	return true;
}

static bool
travels_as_is(Transport transport, const RemoteColumn *remote, Oid type)
{
	Form_pg_type local;

	if (transport == TRANSPORT_TEXT || !remote->has_send)
		return false;
	if (remote->type < FirstGenbkiObjectId)
		return remote->type == type && is_portable_builtin(type);
	if (remote->type_kind == TYPTYPE_ENUM)
		return type_is_enum(type) && has_all_labels(type, remote->labels);
	if (transport == TRANSPORT_NATIVE)
		return false;

	/* An extension's base type, such as vector or geometry. */
	local =
		(Form_pg_type) GETSTRUCT(SearchSysCacheCopy1(TYPEOID, ObjectIdGetDatum(type)));
	return remote->type_kind == TYPTYPE_BASE && local->typtype == TYPTYPE_BASE &&
		   OidIsValid(local->typreceive) &&
		   strcmp(NameStr(local->typname), remote->type_name) == 0;
}

/* May a value that the source has compressed be stored as it is? */
static bool
compresses_alike(const RemoteColumn *remote, Form_pg_attribute stored)
{
	int method =
		stored->attcompression ? stored->attcompression : default_toast_compression;

	return stored->attlen != -1 ||
		   (method == remote->compression && stored->attstorage != TYPSTORAGE_EXTERNAL &&
			stored->attstorage != TYPSTORAGE_PLAIN);
}

static Form_pg_attribute
add_input(Builder *builder, const char *name, Oid type, int32 typmod)
{
	TupleDesc desc = builder->plan->format.desc;

	TupleDescInitEntry(desc, (AttrNumber) ++builder->width, name, type, typmod, 0);
	return TupleDescAttr(desc, builder->width - 1);
}

/* Add a foreign column to the fetched row; returns its value, in its own base type. */
static Expr *
fetch_column(Builder *builder, int attnum, Form_pg_attribute stored)
{
	Transport transport = builder->mapping->table->transport;
	Form_pg_attribute declared =
		TupleDescAttr(builder->mapping->foreign->rd_att, attnum - 1);
	RemoteColumn *remote = mapping_remote_column(builder->mapping, attnum);
	Oid type = getBaseType(declared->atttypid);
	FetchedColumn *column = &builder->plan->format.columns[builder->width];
	bool as_is = remote == NULL || travels_as_is(transport, remote, type);
	Form_pg_attribute input =
		add_input(builder, NameStr(declared->attname), as_is ? type : TEXTOID,
				  as_is && remote ? remote->typmod : -1);
	Expr *value =
		(Expr *) makeVar(1, input->attnum, input->atttypid, input->atttypmod,
						 as_is ? declared->attcollation : DEFAULT_COLLATION_OID, 0);

	*column = (FetchedColumn){as_is ? TRAVEL_AS_IS : TRAVEL_AS_TEXT,
							  remote ? remote->name : NameStr(declared->attname), remote};
	if (stored != NULL && stored->attlen == -1 && input->attlen == -1)
		input->attstorage = stored->attstorage;
	if (as_is && transport == TRANSPORT_NATIVE && stored &&
		!compresses_alike(remote, stored))
		column->travel = TRAVEL_EXPANDED;

	if (!as_is && type != TEXTOID)
	{
		value = convert_through_text(value, type, declared->attcollation,
									 mode_publishes(builder->mapping->mode));
		builder->plan->reads_money_as_text |= type == MONEYOID ||
											  OidIsValid(get_element_type(type)) ||
											  type_is_rowtype(type);
	}
	return builder->fetched[attnum - 1] = value;
}

/*
 * A copy keeps what NOT VALID constraints would refuse; the other modes write new
 * rows.
 */
static Expr *
convert(const Builder *builder, Expr *value, Form_pg_attribute stored)
{
	return convert_value(value, stored->atttypid, stored->atttypmod,
						 mode_publishes(builder->mapping->mode));
}

/* The rows will be published as they are: all of the target's columns. */
static void
plan_whole_rows(Builder *builder)
{
	const Mapping *mapping = builder->mapping;
	RowRecipe *recipe = &builder->plan->recipe;

	recipe->output = CreateTupleDescCopy(mapping->target->rd_att);
	for (int i = 0; i < recipe->output->natts; i++)
	{
		Form_pg_attribute stored = TupleDescAttr(mapping->target->rd_att, i);
		bool generated = stored->attgenerated && mapping->target != mapping->foreign;

		if (mapping->sources[i] != 0 && !generated)
		{
			recipe->values[i] = convert(
				builder, fetch_column(builder, mapping->sources[i], stored), stored);
			continue;
		}
		add_input(builder, "", TEXTOID, -1)->attisdropped = true;
		if (!stored->attisdropped && !generated)
			recipe->values[i] = (Expr *) build_column_default(mapping->target, i + 1);
		if (recipe->values[i] == NULL && !stored->attisdropped && !generated &&
			get_typtype(stored->atttypid) == TYPTYPE_DOMAIN)
			recipe->values[i] = convert(
				builder,
				(Expr *) makeNullConst(getBaseType(stored->atttypid), -1, InvalidOid),
				stored);
	}
}

static void
stage_column(Builder *builder, int attnum, Form_pg_attribute like, Oid type, int32 typmod)
{
	RowRecipe *recipe = &builder->plan->recipe;
	AttrNumber position = (AttrNumber) (builder->width + 1);
	Form_pg_attribute stored;

	TupleDescInitEntry(recipe->output, position, NameStr(like->attname), type, typmod, 0);
	TupleDescInitEntryCollation(recipe->output, position, like->attcollation);
	stored = TupleDescAttr(recipe->output, position - 1);
	stored->attcompression = like->attcompression;
	recipe->values[position - 1] =
		convert(builder, fetch_column(builder, attnum, stored), stored);
}

/* The rows feed a statement: the columns that it reads, and no others. */
static void
plan_staged_rows(Builder *builder)
{
	const Mapping *mapping = builder->mapping;
	RowRecipe *recipe = &builder->plan->recipe;
	TupleDesc foreign = mapping->foreign->rd_att;
	List *key = mapping_key(mapping, options_parse(mapping->table->options),
							mapping->mode == MODE_DELETE);

	recipe->output = CreateTemplateTupleDesc(foreign->natts);
	for (int i = 0; mapping->mode == MODE_MERGE && i < foreign->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(foreign, i);

		if (!column->attisdropped)
			stage_column(builder, i + 1, column, getBaseType(column->atttypid), -1);
	}
	for (int i = 0; mapping->mode != MODE_MERGE && i < mapping->target->rd_att->natts;
		 i++)
	{
		Form_pg_attribute column = TupleDescAttr(mapping->target->rd_att, i);

		if (mapping->sources[i] != 0 &&
			((mapping->mode != MODE_APPEND && list_member_int(key, i + 1)) ||
			 (mapping->mode != MODE_DELETE && !column->attgenerated)))
			stage_column(builder, mapping->sources[i], column, column->atttypid,
						 column->atttypmod);
	}
	recipe->output = CreateTupleDescTruncatedCopy(recipe->output, builder->width);
}

/* Put fetched values in the place of the foreign table's columns. */
static Node *
refer_to_fetched(Node *node, void *argument)
{
	Builder *builder = argument;
	const Var *column = (const Var *) node;
	Expr *value;

	if (node == NULL || !IsA(node, Var))
		return expression_tree_mutator(node, refer_to_fetched, builder);
	value = builder->fetched[column->varattno - 1];
	if (value == NULL)
		value = fetch_column(builder, column->varattno, NULL);
	return (Node *) makeRelabelType(value, column->vartype, -1, column->varcollid,
									COERCE_IMPLICIT_CAST);
}

RowPlan *
rows_plan(const Mapping *mapping)
{
	int room = mapping->foreign->rd_att->natts + mapping->target->rd_att->natts;
	RowPlan *plan = palloc0(sizeof(RowPlan));
	Builder builder = {mapping, plan, 0, palloc0(sizeof(Expr *) * room)};

	plan->format.desc = CreateTemplateTupleDesc(room);
	plan->format.columns = palloc0(sizeof(FetchedColumn) * room);
	plan->recipe.values = palloc0(sizeof(Expr *) * room);

	if (mode_publishes(mapping->mode))
		plan_whole_rows(&builder);
	else
		plan_staged_rows(&builder);
	if (mapping->table->local_filter != NULL)
		plan->recipe.filter = (Expr *) refer_to_fetched(
			filter_parse_folded(mapping->foreign, mapping->table->local_filter),
			&builder);

	plan->format.desc = CreateTupleDescTruncatedCopy(plan->format.desc, builder.width);
	plan->recipe.input = plan->format.desc;
	return plan;
}

/* For the modes that do not publish, once the target exists. */
Statement *
rows_statement(const Mapping *mapping, const RowPlan *plan)
{
	static const Verb verbs[] = {[MODE_APPEND] = VERB_INSERT,
								 [MODE_UPSERT] = VERB_UPSERT,
								 [MODE_DELETE] = VERB_DELETE,
								 [MODE_MERGE] = VERB_MERGE};
	Options *options = options_parse(mapping->table->options);
	Statement *statement = palloc0(sizeof(Statement));
	ListCell *cell;

	statement->verb = verbs[mapping->mode];
	statement->target = mapping->table->target;
	statement->staged = plan->recipe.output;
	statement->merge_clauses = options->merge_clauses;
	if (mapping->mode == MODE_APPEND)
		return statement;

	foreach (cell, mapping_key(mapping, options, true))
	{
		int attnum = lfirst_int(cell);
		char *name = get_attname(statement->target, (AttrNumber) attnum, false);

		statement->key = lappend(statement->key, name);
		statement->staged_key = lappend(
			statement->staged_key,
			mapping->mode == MODE_MERGE ?
				get_attname(mapping->table->source, mapping->sources[attnum - 1], false) :
				name);
	}
	return statement;
}
