/*
 * request.c
 *		From the arguments of a call to its pairs of source and target.
 *
 * This needs no connection, so a call can be recognised as a repeated one while
 * its source is away.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "foreign/foreign.h"
#include "parser/scansup.h"
#include "utils/hsearch.h"
#include "utils/varlena.h"

#include "compat.h"
#include "plan/options.h"
#include "plan/pattern.h"
#include "plan/request.h"
#include "source/foreign.h"
#include "util/json.h"
#include "util/names.h"
#include "util/sql.h"

/* The tables whose names are the same but for case. */
typedef struct Namesakes
{
	struct
	{
		Oid schema;
		NameData folded;
	} key;
	int count;
	Oid relid;
} Namesakes;

typedef struct Resolver
{
	HTAB *namesakes;
	List *schemas;
} Resolver;

/* An entry of "per_table". */
typedef struct Entry
{
	const char *pattern;
	List *matches;
	Jsonb *options;
} Entry;

static Namesakes *
find_namesakes(HTAB *table, Oid schema, const char *name)
{
	Namesakes wanted = {{schema}};
	Namesakes *entry;
	bool found;

	namestrcpy(&wanted.key.folded, names_fold(name));
	entry = hash_search(table, &wanted.key, HASH_ENTER, &found);
	if (!found)
		entry->count = 0;
	return entry;
}

static void
read_names(Resolver *resolver)
{
	HASHCTL shape = {.keysize = offsetof(Namesakes, count),
					 .entrysize = sizeof(Namesakes),
					 .hcxt = CurrentMemoryContext};
	Scope scope;

	if (resolver->namesakes != NULL)
		return;
	resolver->namesakes =
		hash_create("bulkload names", 256, &shape, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	scope = scope_enter_portable();
	foreach_ptr (Row, row,
				 sql_select("SELECT oid, relnamespace, relname FROM pg_class"
							" WHERE relkind IN ('r', 'p')"))
	{
		Namesakes *entry = find_namesakes(
			resolver->namesakes, row_oid(row, "relnamespace"), row_text(row, "relname"));

		entry->count++;
		entry->relid = row_oid(row, "oid");
	}
	foreach_ptr (Row, row, sql_select("SELECT nspname FROM pg_namespace"))
		resolver->schemas = lappend(resolver->schemas, row_text(row, "nspname"));
	scope_leave(scope);
}

static char *
match_schema(Resolver *resolver, char *name)
{
	int found;

	if (OidIsValid(get_namespace_oid(name, true)))
		return name;
	read_names(resolver);
	found = names_match(resolver->schemas, name);
	return found < 0 ? name : list_nth(resolver->schemas, found);
}

static List *
parse_name(const char *text, const char *argument, int most_parts)
{
	List *parts;

	if (!SplitIdentifierString(pstrdup(text), '.', &parts) || parts == NIL ||
		list_length(parts) > most_parts || *(char *) linitial(parts) == '\0' ||
		*(char *) llast(parts) == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid name \"%s\" for \"%s\"", text, argument),
				errhint("Give one name, in double quotes if it has blanks or dots."));
	return parts;
}

static char *
current_schema_name(const char *table)
{
	return get_namespace_name(
		RangeVarGetCreationNamespace(makeRangeVar(NULL, unconstify(char *, table), -1)));
}

static void
name_target(JobTable *table, const Options *options)
{
	List *parts = options->target ? parse_name(options->target, "target", 2) : NIL;
	Oid visible = list_length(parts) == 1 ? RelnameGetRelid(linitial(parts)) : InvalidOid;

	table->target_name =
		parts ? llast(parts) : pstrdup(foreign_remote_table(table->source));
	truncate_identifier(table->target_name, (int) strlen(table->target_name), false);

	if (list_length(parts) == 2)
		table->target_schema = linitial(parts);
	else if (options->target_schema &&
			 OidIsValid(get_namespace_oid(options->target_schema, true)))
		table->target_schema = options->target_schema;
	else if (options->target_schema)
		table->target_schema =
			linitial(parse_name(options->target_schema, "target_schema", 1));
	else if (OidIsValid(visible))
		table->target_schema = get_namespace_name(get_rel_namespace(visible));
	else if (parts == NIL && foreign_wrapper(table->server) == WRAPPER_POSTGRES)
		table->target_schema = foreign_remote_schema(table->source);
	else
		table->target_schema = current_schema_name(table->target_name);
}

static void
find_target(Resolver *resolver, Requested *requested)
{
	JobTable *table = &requested->table;
	Oid schema;
	Namesakes *namesakes;

	table->target_schema = match_schema(resolver, table->target_schema);
	schema = LookupExplicitNamespace(table->target_schema, true);
	table->target = get_relname_relid(table->target_name, schema);
	if (OidIsValid(table->target) || !OidIsValid(schema))
		return;

	read_names(resolver);
	namesakes = find_namesakes(resolver->namesakes, schema, table->target_name);
	if (namesakes->count == 1)
	{
		table->target = namesakes->relid;
		requested->matched_loosely = true;
	}
}

/* A table that one source names exactly is no candidate for another. */
static void
settle_loose_matches(const List *tables)
{
	List *taken = NIL;

	foreach_ptr (Requested, requested, tables)
		if (!requested->matched_loosely)
			taken = lappend_oid(taken, requested->table.target);
	foreach_ptr (Requested, requested, tables)
	{
		JobTable *table = &requested->table;

		if (requested->matched_loosely && list_member_oid(taken, table->target))
			table->target = InvalidOid;
		else if (requested->matched_loosely)
			table->target_name = get_rel_name(table->target);
		table->creates_target = !OidIsValid(table->target);
	}
}

static Entry *
read_entry(Jsonb *per_table, const char *pattern, const List *matches)
{
	Jsonb *given = json_child(per_table, pattern);
	Entry *entry = palloc0(sizeof(Entry));
	List *unmatched;

	if (given == NULL || !JB_ROOT_IS_OBJECT(given))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the entry for \"%s\" in \"per_table\" is not an object", pattern),
				errhint("Write it as '{\"legacy.orders\": {\"split\": \"key\"}}'."));
	foreach_ptr (char, name, json_keys(given))
	{
		Jsonb *value = json_child(given, name);

		entry->options = json_with_json(entry->options, option_per_table_name(name),
										value ? value : json_parse("null"));
	}

	entry->pattern = pattern;
	entry->matches = pattern_select(matches, pattern, &unmatched);
	if (unmatched != NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("\"%s\" in \"per_table\" matches no source of this job",
					   (char *) linitial(unmatched)),
				errhint("Its keys are names or patterns of foreign tables."));
	return entry;
}

/* Later entries prevail: those with fewer tables, and then names over patterns. */
static int
wider_first(const ListCell *left, const ListCell *right)
{
	const Entry *a = lfirst(left);
	const Entry *b = lfirst(right);
	int order = list_length(b->matches) - list_length(a->matches);

	if (order == 0)
		order = (strpbrk(b->pattern, "*?") != NULL) - (strpbrk(a->pattern, "*?") != NULL);
	return order != 0 ? order : strcmp(a->pattern, b->pattern);
}

/* "tables" has a Requested for each of the matches. */
static void
apply_per_table(const List *matches, const List *tables, Jsonb *per_table)
{
	List *entries = NIL;

	if (per_table != NULL && !JB_ROOT_IS_OBJECT(per_table))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"per_table\" is not an object"),
				errhint("Write it as '{\"legacy.orders\": {\"split\": \"key\"}}'."));
	foreach_ptr (char, pattern, json_keys(per_table))
		entries = lappend(entries, read_entry(per_table, pattern, matches));
	list_sort(entries, wider_first);

	foreach_ptr (Entry, entry, entries)
	{
		int position = 0;

		foreach_ptr (Match, match, entry->matches)
		{
			JobTable *table;

			while (list_nth(matches, position) != match)
				position++;
			table = &((Requested *) list_nth(tables, position))->table;
			table->options = json_merge(table->options, entry->options);
		}
	}
}

static List *
apply_exclude(Request *request, List *matches, const char *exclude)
{
	List *unmatched;

	if (exclude == NULL || exclude[strspn(exclude, BLANKS)] == '\0')
		return matches;
	pattern_check_names(exclude);
	foreach_ptr (Match, match, pattern_select(matches, exclude, &unmatched))
	{
		request->excluded = lappend_oid(request->excluded, match->relid);
		matches = list_delete_ptr(matches, match);
	}
	foreach_ptr (char, pattern, unmatched)
		ereport(WARNING,
				errmsg("\"%s\" in \"exclude\" matches no source of this job", pattern));
	if (matches == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"exclude\" leaves no table to load"), errhint("Exclude less."));
	return matches;
}

static Jsonb *
common_options(Jsonb *arguments)
{
	Jsonb *options = arguments;

	foreach_ptr (char, name, json_keys(arguments))
		if (!option_is_per_table(name))
			options = json_without(options, name);
	(void) options_parse(options);
	return options;
}

/* "arguments" is without those that a repeated call may change. */
Request *
request_resolve(Jsonb *arguments, LoadMode mode)
{
	Request *request = palloc0(sizeof(Request));
	Jsonb *options = common_options(arguments);
	List *matches =
		apply_exclude(request, pattern_find_sources(json_text(arguments, "source")),
					  json_text(arguments, "exclude"));
	Resolver resolver = {0};
	StringInfoData oids;

	if (json_get(arguments, "target") != NULL && list_length(matches) > 1)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("\"target\" needs a single source, but %d match",
				   list_length(matches)),
			errhint("Use \"target_schema\", or give each its target in \"per_table\"."));

	foreach_ptr (Match, match, matches)
	{
		Requested *requested = palloc0(sizeof(Requested));

		requested->by_name = match->by_name;
		requested->table.source = match->relid;
		requested->table.source_name = relation_name(match->relid);
		requested->table.server = GetForeignTable(match->relid)->serverid;
		requested->table.remote_name = foreign_remote_name(match->relid);
		requested->table.options = options;
		request->tables = lappend(request->tables, requested);
	}
	apply_per_table(matches, request->tables, json_child(arguments, "per_table"));

	initStringInfo(&oids);
	foreach_ptr (Requested, requested, request->tables)
	{
		Options *own = options_parse(requested->table.options);

		options_check_mode(own, mode);
		foreign_check_readable(requested->table.source);
		name_target(&requested->table, own);
		find_target(&resolver, requested);
		appendStringInfo(&oids, "%u %u;", requested->table.source,
						 requested->table.target);
	}
	settle_loose_matches(request->tables);
	request->print = fingerprint(oids.data);
	return request;
}
