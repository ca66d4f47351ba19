/*
 * names.c
 *		Strings: matching the names that users write, and wording lists and counts.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/varlena.h"

#include "compat.h"
#include "util/names.h"

#define SAMPLE_LENGTH 10

char *
names_fold(const char *name)
{
	return str_tolower(name, strlen(name), DEFAULT_COLLATION_OID);
}

/*
 * The position of "name" among the candidates, ignoring case where nothing
 * matches exactly and one candidate remains; else -1.  NULLs are passed over.
 */
int
names_match(const List *candidates, const char *name)
{
	const char *folded;
	int found = -1;
	ListCell *cell;

	foreach (cell, candidates)
		if (lfirst(cell) && strcmp(lfirst(cell), name) == 0)
			return foreach_current_index(cell);

	folded = names_fold(name);
	foreach (cell, candidates)
		if (lfirst(cell) && strcmp(names_fold(lfirst(cell)), folded) == 0)
		{
			if (found >= 0)
				return -1;
			found = foreach_current_index(cell);
		}
	return found;
}

/* Likewise for a name in an argument, which may come padded or in SQL's quotes. */
int
names_match_typed(const List *candidates, const char *typed)
{
	int found = names_match(candidates, typed);
	List *parts;

	if (found < 0 && SplitIdentifierString(pstrdup(typed), '.', &parts) && parts != NIL)
		found = names_match(candidates, llast(parts));
	return found;
}

char *
names_join(const List *strings, const char *separator)
{
	StringInfoData joined;
	ListCell *cell;

	initStringInfo(&joined);
	foreach (cell, strings)
	{
		if (foreach_current_index(cell) > 0)
			appendStringInfoString(&joined, separator);
		appendStringInfoString(&joined, lfirst(cell));
	}
	return joined.data;
}

/* For messages: the first few, and how many more there are. */
char *
names_sample(const List *strings)
{
	int more = list_length(strings) - SAMPLE_LENGTH;
	char *joined = names_join(list_truncate(list_copy(strings), SAMPLE_LENGTH), ", ");

	return more > 0 ? psprintf("%s and %d more", joined, more) : joined;
}

/* 1234567 as "1,234,567". */
char *
format_count(int64 count)
{
	if (count < 1000)
		return psprintf("%d", (int) count);
	return psprintf("%s,%03d", format_count(count / 1000), (int) (count % 1000));
}

/* A digest by which to notice that some facts have changed. */
char *
fingerprint(const char *facts)
{
	return psprintf(
		"%016llx", (unsigned long long) hash_bytes_extended((const unsigned char *) facts,
															(int) strlen(facts), 0));
}

char *
names_replace(const char *string, const char *from, const char *to)
{
	return TextDatumGetCString(DirectFunctionCall3Coll(
		replace_text, C_COLLATION_OID, CStringGetTextDatum(string),
		CStringGetTextDatum(from), CStringGetTextDatum(to)));
}
