/*
 * pattern.c
 *		Lists of foreign tables, by name or by psql's patterns.
 *
 * psql's own code for these is not in the server.  As there, unquoted letters are
 * folded to lower case, "*" and "?" are wildcards, and the rest of a regular
 * expression's notation works too.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "mb/pg_wchar.h"
#include "parser/scansup.h"
#include "regex/regex.h"
#include "utils/builtins.h"

#include "compat.h"
#include "plan/options.h"
#include "plan/pattern.h"
#include "util/names.h"
#include "util/sql.h"

typedef struct Part
{
	StringInfoData literal;
	StringInfoData regex;
} Part;

typedef struct Pattern
{
	char *text;
	int part_count; /* 2 with a schema */
	Part parts[2];
	bool has_wildcards;
} Pattern;

static void
report_bad_pattern(const char *text, const char *problem)
{
	ereport(
		ERROR, errcode(ERRCODE_INVALID_NAME),
		errmsg("invalid table name or pattern \"%s\"", text),
		errdetail_internal("%s", problem),
		errhint("Write names or patterns such as legacy.orders or legacy.*, separated by "
				"commas, with unusual names in double quotes."));
}

static Part *
begin_part(Pattern *pattern, const char *whole)
{
	Part *part = &pattern->parts[pattern->part_count];

	if (pattern->part_count++ == lengthof(pattern->parts))
		report_bad_pattern(whole, "It has too many dots.");
	initStringInfo(&part->literal);
	initStringInfo(&part->regex);
	return part;
}

static void
add_literal(Part *part, char c)
{
	appendStringInfoChar(&part->literal, c);
	if (strchr("|*+?()[]{}.^$\\", c) != NULL)
		appendStringInfoChar(&part->regex, '\\');
	appendStringInfoChar(&part->regex, c);
}

/* Parse up to a comma or the end, and move *cursor there. */
static Pattern *
parse_pattern(const char **cursor, const char *whole)
{
	Pattern *pattern = palloc0(sizeof(Pattern));
	Part *part = begin_part(pattern, whole);
	const char *at = *cursor;
	bool quoted = false;
	int depth = 0;

	for (; *at != '\0' && (quoted || depth > 0 || *at != ','); at++)
	{
		if (*at == '"' && !(quoted && at[1] == '"'))
			quoted = !quoted;
		else if (quoted)
			add_literal(part, *(at += *at == '"'));
		else if (*at == '.')
			part = begin_part(pattern, whole);
		else if (strchr("*?|+()[]{}^\\", *at) != NULL)
		{
			depth += (*at == '{') - (*at == '}');
			pattern->has_wildcards = true;
			appendStringInfo(&part->regex, *at == '*' ? ".%c" : "%c",
							 *at == '?' ? '.' : *at);
		}
		else if (!scanner_isspace(*at))
			add_literal(part, (char) pg_ascii_tolower(*at));
		else if (part->regex.len > 0 && at[1] != '\0' &&
				 strchr(",." BLANKS, at[1]) == NULL)
			add_literal(part, *at);
	}

	if (quoted)
		report_bad_pattern(whole, "A double quote is not closed.");
	*cursor += strspn(*cursor, BLANKS);
	pattern->text = pnstrdup(*cursor, at - *cursor);
	*cursor = at;
	return pattern;
}

static void
check_regex(const Part *part, const char *whole)
{
	pg_wchar *wide = palloc(sizeof(pg_wchar) * (part->regex.len + 1));
	int length = pg_mb2wchar_with_len(part->regex.data, wide, part->regex.len);
	char problem[100];
	regex_t regex;
	int result = pg_regcomp(&regex, wide, length, REG_ADVANCED, DEFAULT_COLLATION_OID);

	if (result != REG_OKAY)
	{
		pg_regerror(result, &regex, problem, sizeof(problem));
		report_bad_pattern(whole, psprintf("As a regular expression: %s.", problem));
	}
	pg_regfree(&regex);
}

static List *
parse_patterns(const char *text)
{
	List *patterns = NIL;

	if (text[strspn(text, BLANKS)] == '{')
		report_bad_pattern(text, "It is a list, not an array, so it takes no braces.");
	for (const char *cursor = text;; cursor++)
	{
		Pattern *pattern = parse_pattern(&cursor, text);

		for (int i = 0; pattern->has_wildcards && i < pattern->part_count; i++)
			check_regex(&pattern->parts[i], text);

		/* A stray comma does no harm. */
		if (pattern->part_count > 1 || pattern->parts[0].regex.len > 0)
			patterns = lappend(patterns, pattern);
		if (*cursor == '\0')
			break;
	}
	if (patterns == NIL)
		report_bad_pattern(text, "It is empty.");
	return patterns;
}

static bool
part_matches(const Pattern *pattern, const Part *part, const char *name, bool any_case)
{
	if (!pattern->has_wildcards && !any_case)
		return strcmp(part->literal.data, name) == 0;
	return RE_compile_and_execute(cstring_to_text(psprintf("^(%s)$", part->regex.data)),
								  unconstify(char *, name), (int) strlen(name),
								  REG_ADVANCED | (any_case ? REG_ICASE : 0),
								  DEFAULT_COLLATION_OID, 0, NULL);
}

static List *
select_by(const Pattern *pattern, const List *candidates, bool on_search_path,
		  bool any_case)
{
	List *selected = NIL;

	foreach_ptr (Match, match, candidates)
		if (part_matches(pattern, &pattern->parts[pattern->part_count - 1], match->name,
						 any_case) &&
			(pattern->part_count == 2 ?
				 part_matches(pattern, &pattern->parts[0], match->schema, any_case) :
				 !on_search_path || RelationIsVisible(match->relid)))
			selected = lappend(selected, match);
	return selected;
}

/*
 * Case is ignored where nothing matches otherwise; for a name, if one candidate
 * remains.
 */
static List *
select_leniently(const Pattern *pattern, const List *candidates, bool on_search_path)
{
	List *selected = select_by(pattern, candidates, on_search_path, false);

	if (selected != NIL)
		return selected;
	selected = select_by(pattern, candidates, on_search_path, true);
	return pattern->has_wildcards || list_length(selected) == 1 ? selected : NIL;
}

static List *
all_foreign_tables(void)
{
	Scope scope = scope_enter_portable();
	List *matches = NIL;

	foreach_ptr (Row, row, sql_select("SELECT ftrelid FROM pg_foreign_table"))
	{
		Match *match = palloc0(sizeof(Match));

		match->relid = row_oid(row, "ftrelid");
		match->name = get_rel_name(match->relid);
		match->schema = get_namespace_name(get_rel_namespace(match->relid));
		if (match->name != NULL && match->schema != NULL)
			matches = lappend(matches, match);
	}
	scope_leave(scope);
	return matches;
}

/* What the user may have meant by a pattern that matches nothing. */
static char *
suggestion(const Pattern *pattern, const List *candidates)
{
	const Part *last = &pattern->parts[pattern->part_count - 1];
	List *names = NIL;

	if (strchr(last->literal.data, '%') != NULL)
		return "The wildcards are * and ?.";
	foreach_ptr (Match, match, candidates)
		if (!pattern->has_wildcards && part_matches(pattern, last, match->name, true))
			names =
				lappend(names, quote_qualified_identifier(match->schema, match->name));
		else if ((last->regex.len == 0 || pattern->part_count == 1) &&
				 part_matches(pattern, &pattern->parts[0], match->schema, true))
			return psprintf("For all of a schema, write %s.*.",
							quote_identifier(match->schema));
	if (names != NIL)
		return psprintf("Perhaps you meant %s.", names_sample(names));
	return "List the foreign tables with \\det *.*, or make them with IMPORT FOREIGN SCHEMA.";
}

static void
report_no_match(const Pattern *pattern, const List *candidates)
{
	const char *schema = pattern->part_count == 2 ? pattern->parts[0].literal.data : NULL;
	RangeVar *name =
		makeRangeVar(unconstify(char *, schema),
					 pattern->parts[pattern->part_count - 1].literal.data, -1);
	bool exists =
		!pattern->has_wildcards && OidIsValid(RangeVarGetRelid(name, NoLock, true));

	ereport(ERROR, errcode(exists ? ERRCODE_WRONG_OBJECT_TYPE : ERRCODE_UNDEFINED_TABLE),
			exists ? errmsg("\"%s\" is not a foreign table", pattern->text) :
					 errmsg("no foreign table matches \"%s\"", pattern->text),
			errhint("%s", suggestion(pattern, candidates)));
}

static int
compare_matches(const ListCell *left, const ListCell *right)
{
	const Match *a = lfirst(left);
	const Match *b = lfirst(right);
	int order = strcmp(a->schema, b->schema);

	return order != 0 ? order : strcmp(a->name, b->name);
}

static List *
sorted_once_each(List *matches)
{
	List *unique = NIL;

	list_sort(matches, compare_matches);
	foreach_ptr (Match, match, matches)
		if (unique == NIL || llast(unique) != match)
			unique = lappend(unique, match);
	return unique;
}

/* The Matches of the argument "source", in order of name. */
List *
pattern_find_sources(const char *text)
{
	List *candidates = all_foreign_tables();
	List *found = NIL;

	foreach_ptr (Pattern, pattern, parse_patterns(text))
	{
		List *selected = select_leniently(pattern, candidates, true);

		if (selected == NIL)
			report_no_match(pattern, candidates);
		foreach_ptr (Match, match, selected)
			match->by_name |= !pattern->has_wildcards;
		found = list_concat(found, selected);
	}
	return sorted_once_each(found);
}

/* Refuse a plain name that no foreign table has, as it is most likely misspelt. */
void
pattern_check_names(const char *text)
{
	List *candidates = all_foreign_tables();

	foreach_ptr (Pattern, pattern, parse_patterns(text))
		if (!pattern->has_wildcards &&
			select_leniently(pattern, candidates, false) == NIL)
			report_no_match(pattern, candidates);
}

/* The matches that "text" names, in any schema; *unmatched gets its idle patterns. */
List *
pattern_select(const List *matches, const char *text, List **unmatched)
{
	List *found = NIL;

	*unmatched = NIL;
	foreach_ptr (Pattern, pattern, parse_patterns(text))
	{
		List *selected = select_leniently(pattern, matches, false);

		if (selected == NIL)
			*unmatched = lappend(*unmatched, pattern->text);
		found = list_concat(found, selected);
	}
	return sorted_once_each(found);
}
