/*
 * native_reader.c
 *		The transport "native": stored tuples, from a source that has bulkload too.
 */
#include "postgres.h"

#include "foreign/foreign.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/varlena.h"

#include "compat.h"
#include "settings.h"
#include "source/decode.h"
#include "source/native.h"
#include "util/progress.h"

#define LEAST_JUDGED_US 20000

typedef struct NativeReader
{
	Reader base;
	Source *source;
	BlockReader *blocks;
	int64 rows;
	TimestampTz began;
} NativeReader;

/* The quoted schema of the source's export function, or NULL if we cannot call it. */
static const char *
export_schema(Source *source)
{
	List *rows;

	if (source->export_schema != NULL)
		return source->export_schema;
	rows = source_query(
		source, "SELECT p.pronamespace::regnamespace"
				" FROM pg_extension e JOIN pg_proc p ON p.pronamespace = e.extnamespace"
				" WHERE e.extname = 'bulkload' AND p.proname = 'bulkload_export'"
				"   AND has_schema_privilege(p.pronamespace, 'USAGE')"
				"   AND has_function_privilege(p.oid, 'EXECUTE')");
	if (rows != NIL)
		source->export_schema = MemoryContextStrdup(GetMemoryChunkContext(source),
													((char **) linitial(rows))[0]);
	return source->export_schema;
}

static bool
is_listed(const char *server_name)
{
	List *names;

	(void) SplitIdentifierString(pstrdup(settings.trusted_servers), ',', &names);
	foreach_ptr (char, name, names)
		if (strcmp(name, server_name) == 0)
			return true;
	return false;
}

/* Stored tuples go into our memory as they are, so a superuser has to vouch for them. */
static const char *
trust_obstacle(Oid server_id)
{
	ForeignServer *server = GetForeignServer(server_id);

	if (!is_listed(server->servername))
		return psprintf("server \"%s\" in bulkload.trusted_servers", server->servername);
	if (!superuser_arg(server->owner))
		return psprintf("a superuser to own server \"%s\"", server->servername);
	return NULL;
}

/* What the transport would need that this source lacks, or NULL. */
const char *
native_obstacle(Source *source)
{
	const char *trust = trust_obstacle(source->server);
	const char *schema = export_schema(source);
	char **format;

	if (schema == NULL)
		return psprintf(
			"CREATE EXTENSION bulkload on the source, where the mapped role can use it%s%s",
			trust ? ", and " : "", trust ? trust : "");
	if (trust != NULL)
		return trust;
	format =
		source_try_row(source, psprintf("SELECT %s.bulkload_export_format()", schema));
	if (format == NULL || strcmp(format[0], native_format()) != 0)
		return "the same encoding, architecture and bulkload format on both servers";
	return NULL;
}

/* To the source, a slow target looks like a slow link, but compression would not help. */
static void
judge_pace(const NativeReader *reader)
{
	int64 elapsed = GetCurrentTimestamp() - reader->began;

	if (elapsed > LEAST_JUDGED_US)
		reader->source->outruns_us = reader->source->waited_us < elapsed / 4;
}

static HeapTuple
native_reader_next(Reader *base)
{
	NativeReader *reader = (NativeReader *) base;
	Source *source = reader->source;
	HeapTuple tuple;

	while ((tuple = block_reader_next(reader->blocks)) == NULL)
	{
		int length = source_copy_next(source);

		if (length < 0)
			report_malformed("The blocks end without a row count.");
		if (source->message[0] != 0)
		{
			if (strtoi64(source->message, NULL, 10) != reader->rows ||
				source_copy_next(source) >= 0)
				report_malformed("The blocks do not hold as many rows as were sent.");
			judge_pace(reader);
			return NULL;
		}
		base->bytes += length;
		block_reader_load(reader->blocks, source->message, length);
	}
	reader->rows++;
	return tuple;
}

/* The range must be one of pages, with no other condition. */
Reader *
native_reader_open(Source *source, const RowFormat *format, const Range *range,
				   int64 limit, const char *compression)
{
	NativeReader *reader = palloc0(sizeof(NativeReader));
	const char *obstacle = trust_obstacle(source->server);
	char *forms = palloc0(format->desc->natts + 1);
	List *names = NIL;
	char *copy;

	if (obstacle == NULL && export_schema(source) == NULL)
		obstacle = "the extension on the source";
	if (obstacle != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("transport \"native\" needs %s", obstacle),
				errhint("Restore that and resume the job, or repeat its call with "
						"restart => true."));

	if (source->outruns_us && strcmp(compression, "auto") == 0)
		compression = "none";
	for (int i = 0; i < format->desc->natts; i++)
	{
		const FetchedColumn *column = &format->columns[i];

		names =
			lappend(names, column->travel == TRAVEL_NONE ? NULL : pstrdup(column->name));
		forms[i] = (char) (column->travel == TRAVEL_AS_TEXT	 ? FORM_TEXT :
						   column->travel == TRAVEL_EXPANDED ? FORM_EXPANDED :
															   FORM_STORED);
	}

	/* With exact types, no other function of that name can be the better match. */
	copy =
		psprintf("COPY (SELECT %s.bulkload_export(%s::regclass, " INT64_FORMAT
				 "::int8, " INT64_FORMAT "::int8, %s, '%s'::text, %s::text, " INT64_FORMAT
				 "::int8)) TO STDOUT",
				 export_schema(source), quote_literal_cstr(range_table_name(range)),
				 Max(range->first_page, 0), range->open_ended ? -1 : range->end_page,
				 source_text_array(names), forms, quote_literal_cstr(compression), limit);

	reader->base.next = native_reader_next;
	reader->source = source;
	reader->began = GetCurrentTimestamp();
	reader->blocks = block_reader_create(format);
	progress_statement(copy);
	source_copy_begin(source, source_isolate(NULL, copy));
	return &reader->base;
}
