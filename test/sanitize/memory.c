/*
 * memory.c
 *		Lets AddressSanitizer see the chunks that bulkload allocates.
 *
 * The server carves small chunks out of large blocks, where neither an overrun nor a
 * use after a reset shows.  But it gives each large chunk a malloc() of its own.  So
 * these ask for a large chunk, and poison the excess.  sanitize.mk redirects the calls.
 */
#include "postgres.h"

#include <sanitizer/asan_interface.h>

#include "nodes/memnodes.h"
#include "utils/memutils.h"

/* The linker's names for a function of the server, and for our stand-in. */
#define REAL(name) __real_##name
#define WRAP(name) __wrap_##name
#define DECLARE(name) extern __typeof__(name) REAL(name), WRAP(name)

DECLARE(MemoryContextAlloc);
DECLARE(MemoryContextAllocZero);
DECLARE(MemoryContextStrdup);
DECLARE(palloc);
DECLARE(palloc0);
DECLARE(psprintf);
DECLARE(pstrdup);

void *
WRAP(MemoryContextAlloc)(MemoryContext context, Size size)
{
	Size padded = MAXALIGN(Max(size, ALLOCSET_SEPARATE_THRESHOLD + 1));
	char *chunk;

	/* Other kinds of context would hand out the poisoned bytes again. */
	if (!IsA(context, AllocSetContext) || !AllocSizeIsValid(padded))
		return REAL(MemoryContextAlloc)(context, size);

	chunk = REAL(MemoryContextAlloc)(context, padded);
	ASAN_POISON_MEMORY_REGION(chunk + size, padded - size);
	return chunk;
}

void *
WRAP(MemoryContextAllocZero)(MemoryContext context, Size size)
{
	return memset(WRAP(MemoryContextAlloc)(context, size), 0, size);
}

char *
WRAP(MemoryContextStrdup)(MemoryContext context, const char *string)
{
	Size size = strlen(string) + 1;

	return memcpy(WRAP(MemoryContextAlloc)(context, size), string, size);
}

void *
WRAP(palloc)(Size size)
{
	return WRAP(MemoryContextAlloc)(CurrentMemoryContext, size);
}

void *
WRAP(palloc0)(Size size)
{
	return WRAP(MemoryContextAllocZero)(CurrentMemoryContext, size);
}

char *
WRAP(pstrdup)(const char *string)
{
	return WRAP(MemoryContextStrdup)(CurrentMemoryContext, string);
}

char *
WRAP(psprintf)(const char *format, ...)
{
	va_list arguments;
	Size size;
	char *result;

	va_start(arguments, format);
	size = vsnprintf(NULL, 0, format, arguments) + 1;
	va_end(arguments);

	result = WRAP(palloc)(size);
	va_start(arguments, format);
	vsnprintf(result, size, format, arguments);
	va_end(arguments);
	return result;
}
