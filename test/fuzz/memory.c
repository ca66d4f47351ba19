/*
 * memory.c
 *		Allocation for the code under test.
 *
 * Each buffer comes from malloc(), with just the size that was asked for, so that
 * the sanitizer sees an overrun of one byte.  fuzz.mk renames the calls.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "fuzz.h"

static void *allocations[10000];
static size_t allocation_count;

void *
exact_palloc(Size size)
{
	if (allocation_count == lengthof(allocations))
		elog(FATAL, "too many allocations in one round");
	return allocations[allocation_count++] = malloc(size);
}

void *
exact_palloc0(Size size)
{
	return memset(exact_palloc(size), 0, size);
}

/* The server starts with more, but our code counts on no more than a block's header. */
void
exact_initStringInfo(StringInfo string)
{
	*string = (StringInfoData){.data = exact_palloc0(8), .maxlen = 8};
}

/* Always moves the data, so that a pointer to the old place is caught too. */
void
exact_enlargeStringInfo(StringInfo string, int needed)
{
	size_t i = 0;

	if (needed < 0 || (Size) needed >= MaxAllocSize - string->len)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("out of memory"));
	while (allocations[i] != string->data)
		i++;
	string->maxlen = string->len + needed + 1;
	string->data = allocations[i] = realloc(string->data, string->maxlen);
}

void
exact_appendBinaryStringInfo(StringInfo string, const void *data, int length)
{
	exact_enlargeStringInfo(string, length);
	appendBinaryStringInfo(string, data, length);
}

char *
exact_copy(const StringInfoData *string)
{
	return memcpy(exact_palloc(string->len), string->data, string->len);
}

void
exact_free_all(void)
{
	while (allocation_count > 0)
		free(allocations[--allocation_count]);
}
