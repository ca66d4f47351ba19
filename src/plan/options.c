/*
 * options.c
 *		The arguments of bulkload_start() that may differ from table to table.
 *
 * They are kept as a jsonb object, which is also how "per_table" gives them.
 */
#include "postgres.h"

#include "parser/scansup.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "compat.h"
#include "plan/options.h"
#include "util/json.h"
#include "util/names.h"
#include "util/sql.h"

static const char *const per_table_names[] = {"target",
											  "target_schema",
											  "workers",
											  "split",
											  "split_columns",
											  "boundaries",
											  "partitions",
											  "segment_rows",
											  "filter",
											  "max_rows",
											  "key",
											  "merge_clauses",
											  "incremental",
											  "max_errors",
											  "transport",
											  "compression",
											  NULL};

static const char *const compression_names[] = {"auto", "none", "lz4", "zstd", NULL};

bool
option_is_per_table(const char *name)
{
	for (int i = 0; per_table_names[i] != NULL; i++)
		if (strcmp(per_table_names[i], name) == 0)
			return true;
	return false;
}

/* A keyword, whatever its case and the blanks around it. */
char *
option_word(const char *value)
{
	char *word = TextDatumGetCString(DirectFunctionCall2(
		btrim, CStringGetTextDatum(value), CStringGetTextDatum(BLANKS)));

	return downcase_identifier(word, (int) strlen(word), false, false);
}

/* The position of a keyword among the choices, of which the first is the default. */
int
option_choice(const char *name, const char *const *choices, const char *value)
{
	List *known = NIL;

	for (int i = 0; choices[i] != NULL; i++)
	{
		if (value == NULL || strcmp(choices[i], option_word(value)) == 0)
			return i;
		known = lappend(known, pstrdup(choices[i]));
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unknown %s \"%s\"", name, value),
			errhint("Choose from: %s.", names_join(known, ", ")));
}

/* The argument that a key in an entry of "per_table" means. */
const char *
option_per_table_name(const char *typed)
{
	return per_table_names[option_choice("table-level argument", per_table_names, typed)];
}

int64
option_in_range(const char *name, int64 value, int64 least, int64 most)
{
	if (value < least || value > most)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value " INT64_FORMAT " for \"%s\"", value, name),
				most == PG_INT64_MAX ?
					errhint("Give at least " INT64_FORMAT ".", least) :
					errhint("Give a number from " INT64_FORMAT " to " INT64_FORMAT ".",
							least, most));
	return value;
}

/* "per_table" can hold any JSON where a function's argument has a type. */
static char *
option_text(Jsonb *options, const char *name)
{
	JsonbValue *value = json_get(options, name);

	if (value != NULL && value->type == jbvBinary)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value %s for \"%s\"", json_scalar_text(value), name),
				errhint("Give a single value."));
	return json_scalar_text(value);
}

/* -1 if it is not given. */
int64
option_number(Jsonb *arguments, const char *name, int64 least, int64 most)
{
	char *text = option_text(arguments, name);
	char *end;
	int64 value;

	if (text == NULL)
		return -1;
	errno = 0;
	value = strtoi64(text, &end, 10);
	if (errno != 0 || end == text || *end != '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value \"%s\" for \"%s\"", text, name),
				errhint("Give a whole number."));
	return option_in_range(name, value, least, most);
}

static void
explain_rate(void *value)
{
	errcontext("max_rate \"%s\", which is a size per second such as '50MB'",
			   (char *) value);
}

/* In bytes a second; 0 for no limit. */
int64
option_rate(const char *value)
{
	ErrorContextCallback callback = {error_context_stack, explain_rate, pstrdup(value)};
	char *size = option_word(value);
	char *slash = strchr(size, '/');
	const char *per = slash ? option_word(slash + 1) : "";
	int64 rate;

	if (strcmp(per, "s") == 0 || strcmp(per, "sec") == 0 || strcmp(per, "second") == 0)
		*slash = '\0';
	error_context_stack = &callback;
	rate = DatumGetInt64(DirectFunctionCall1(pg_size_bytes, CStringGetTextDatum(size)));
	error_context_stack = callback.previous;
	if (rate != 0 && rate < 1024)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value \"%s\" for \"max_rate\"", value),
				errhint("Give at least '1kB', or '0' for no limit."));
	return rate;
}

/* In "per_table" an array may also be an array literal, or just its one element. */
static List *
array_elements(Jsonb *options, const char *name)
{
	JsonbValue *value = json_get(options, name);
	Jsonb *array = value ? JsonbValueToJsonb(value) : NULL;
	List *elements;

	if (value == NULL)
		return NIL;
	if (value->type == jbvString && option_word(json_scalar_text(value))[0] == '{')
		array = json_from_datum(
			OidInputFunctionCall(F_ARRAY_IN, json_scalar_text(value), TEXTOID, -1),
			TEXTARRAYOID);
	elements = JB_ROOT_IS_ARRAY(array) ? json_elements(array) : NIL;
	if (elements == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" must be an array with at least one element", name),
				errhint("Leave it out to get its default."));
	return elements;
}

static List *
strings_of(const List *elements, const char *name)
{
	List *strings = NIL;

	foreach_ptr (JsonbValue, element, elements)
	{
		if (element->type == jbvNull || element->type == jbvBinary)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("\"%s\" must not hold %s", name,
						   element->type == jbvNull ? "NULL" : json_scalar_text(element)),
					errhint("Give plain values only."));
		strings = lappend(strings, json_scalar_text(element));
	}
	return strings;
}

static List *
string_array(Jsonb *options, const char *name)
{
	return strings_of(array_elements(options, name), name);
}

static List *
parse_boundaries(Jsonb *options)
{
	List *boundaries = NIL;

	foreach_ptr (JsonbValue, element, array_elements(options, "boundaries"))
	{
		Jsonb *bound = JsonbValueToJsonb(element);

		boundaries = lappend(boundaries,
							 strings_of(JB_ROOT_IS_ARRAY(bound) ? json_elements(bound) :
																  list_make1(element),
										"boundaries"));
	}
	return boundaries;
}

static void
refuse(const char *argument, const char *needs)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("\"%s\" needs %s", argument, needs),
			errhint("Change one of the two, or leave \"%s\" out.", argument));
}

static void
check_together(const Options *options)
{
	bool by_key = options->split == SPLIT_AUTO || options->split == SPLIT_KEY;

	if (list_length(options->split_columns) > MAX_SPLIT_COLUMNS ||
		list_length(options->boundaries) >= MAX_SEGMENTS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("too many split columns or boundaries"),
				errhint("Give at most %d columns and %d boundaries.", MAX_SPLIT_COLUMNS,
						MAX_SEGMENTS - 1));
	if (options->split_columns != NIL && !by_key)
		refuse("split_columns", "split => 'key'");
	if (options->boundaries != NIL && !by_key)
		refuse("boundaries", "split => 'key'");
	if (strcmp(options->compression, "auto") != 0 &&
		strcmp(options->compression, "none") != 0 &&
		options->transport != TRANSPORT_AUTO && options->transport != TRANSPORT_NATIVE)
		refuse("compression", "transport => 'native'");
	if (options->incremental && options->transport == TRANSPORT_NATIVE)
		refuse("incremental", "a transport other than 'native'");
}

Options *
options_parse(Jsonb *json)
{
	Options *options = palloc(sizeof(Options));

	options->target = option_text(json, "target");
	options->target_schema = option_text(json, "target_schema");
	options->workers = (int) option_number(json, "workers", 1, MAX_WORKERS);
	options->split = option_choice("split", split_names, option_text(json, "split"));
	options->split_columns = string_array(json, "split_columns");
	options->boundaries = parse_boundaries(json);
	options->partitions = string_array(json, "partitions");
	options->segment_rows = option_number(json, "segment_rows", 1, PG_INT64_MAX);
	options->filter = option_text(json, "filter");
	options->max_rows = option_number(json, "max_rows", 0, PG_INT64_MAX);
	options->key = string_array(json, "key");
	options->merge_clauses = option_text(json, "merge_clauses");
	options->incremental = json_bool(json, "incremental");
	options->max_errors = option_number(json, "max_errors", 0, PG_INT64_MAX);
	options->transport =
		option_choice("transport", transport_names, option_text(json, "transport"));
	options->compression = compression_names[option_choice(
		"compression", compression_names, option_text(json, "compression"))];
	options->without = string_array(json, "without");

	check_together(options);
	if (options->split_columns != NIL || options->boundaries != NIL)
		options->split = SPLIT_KEY;
	return options;
}

void
options_check_mode(const Options *options, LoadMode mode)
{
	if (options->key != NIL && mode < MODE_UPSERT)
		refuse("key", "mode 'upsert', 'delete' or 'merge'");
	if (options->merge_clauses != NULL && mode != MODE_MERGE)
		refuse("merge_clauses", "mode => 'merge'");
	if (options->incremental && mode != MODE_UPSERT)
		refuse("incremental", "mode => 'upsert'");
	if (options->merge_clauses == NULL && mode == MODE_MERGE)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("mode \"merge\" needs \"merge_clauses\""),
			errhint("Give the WHEN clauses, with the source row as s and the target row "
					"as t."));
}

/* How many bad rows the table may have. */
int64
options_max_errors(const Job *job, const JobTable *table)
{
	return json_int(table->options, "max_errors", job->max_errors);
}
