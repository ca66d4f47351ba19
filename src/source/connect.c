/*
 * connect.c
 *		Connecting to a postgres_fdw server, under that wrapper's rules.
 *
 * postgres_fdw cannot import a snapshot, so we make connections of our own from
 * its server and the current role's user mapping.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "mb/pg_wchar.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "source/connection.h"
#include "source/foreign.h"
#include "util/progress.h"

#define DEFAULT_CONNECT_TIMEOUT_S 30
#define BEAT_EVERY_MS 100

typedef struct Parameters
{
	const char **keywords;
	const char **values;
	int count;
} Parameters;

static void
add_parameter(Parameters *parameters, const char *keyword, const char *value)
{
	parameters->keywords[parameters->count] = keyword;
	parameters->values[parameters->count++] = value;
}

/* The options that postgres_fdw would hand to libpq. */
static bool
is_connection_option(const char *keyword)
{
	static PQconninfoOption *known;

	if (known == NULL && (known = PQconndefaults()) == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	for (const PQconninfoOption *option = known; option->keyword; option++)
		if (strcmp(option->keyword, keyword) == 0)
			return strchr(option->dispchar, 'D') == NULL &&
				   strncmp(keyword, "oauth_", strlen("oauth_")) != 0;
	return false;
}

/* Of two values for a keyword, libpq takes the later. */
static Parameters
connection_parameters(const List *options, const char *application_name, bool replication)
{
	int room = list_length(options) + 7;
	Parameters parameters = {palloc0(sizeof(char *) * room),
							 palloc0(sizeof(char *) * room)};

	add_parameter(&parameters, "keepalives_idle", "60");
	add_parameter(&parameters, "keepalives_interval", "10");
	foreach_ptr (DefElem, option, options)
		if (is_connection_option(option->defname))
			add_parameter(&parameters, option->defname, defGetString(option));
	add_parameter(&parameters, "application_name", application_name);
	add_parameter(&parameters, "client_encoding", GetDatabaseEncodingName());
	add_parameter(&parameters, "replication", replication ? "database" : NULL);
	return parameters;
}

/* Without this, a role could borrow the server's own identity or password file. */
static bool
needs_password(const UserMapping *mapping)
{
	const char *option = foreign_option(mapping->options, "password_required");
	bool required = true;

	if (option != NULL)
		(void) parse_bool(option, &required);
	return required && !superuser();
}

static void
report_password_needed(const char *detail, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			errmsg("password is required"), errdetail_internal("%s", detail),
			errhint("%s", hint));
}

/*
 * libpq gives the SQLSTATE of a refused connection only inside a verbose
 * message.  Waiting would cure none of these.
 */
static int
connection_sqlstate(const char *message)
{
	if (strstr(message, " 28P01: ") || strstr(message, "no password supplied"))
		return ERRCODE_INVALID_PASSWORD;
	if (strstr(message, " 28000: "))
		return ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION;
	if (strstr(message, " 3D000: "))
		return ERRCODE_UNDEFINED_DATABASE;
	if (strstr(message, " 42501: "))
		return ERRCODE_INSUFFICIENT_PRIVILEGE;
	if (strstr(message, " 0A000: "))
		return ERRCODE_FEATURE_NOT_SUPPORTED;
	return ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION;
}

static void
report_no_connection(const Source *source, const char *cause)
{
	char *detail = pchomp(cause);
	char *location = strstr(detail, "\nLOCATION:");

	if (location != NULL)
		*location = '\0';
	ereport(ERROR, errcode(connection_sqlstate(cause)),
			errmsg("could not connect to server \"%s\": %s", source->server_name, detail),
			errhint("Check that the source is up, and the options of the server and of "
					"the user mapping."));
}

/* This wait has its own limit: a silent source is away, and we are not hung. */
static void
await_connection(Source *source, const char *timeout_option)
{
	long timeout = timeout_option ? strtol(timeout_option, NULL, 10) : 0;
	TimestampTz deadline = TimestampTzPlusMilliseconds(
		GetCurrentTimestamp(),
		(timeout > 0 ? timeout : DEFAULT_CONNECT_TIMEOUT_S) * 1000);
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;

	while (status != PGRES_POLLING_OK)
	{
		if (PQstatus(source->connection) == CONNECTION_BAD)
			report_no_connection(source, PQerrorMessage(source->connection));
		if (source_wait(source,
						status == PGRES_POLLING_READING ? WL_SOCKET_READABLE :
														  WL_SOCKET_WRITEABLE,
						BEAT_EVERY_MS))
			status = PQconnectPoll(source->connection);
		else if (GetCurrentTimestamp() > deadline)
			report_no_connection(source, "timeout expired");
		progress_beat();
	}
}

static void
close_on_reset(void *source)
{
	source_close(source);
}

static void
ignore_notice(void *argument, const PGresult *notice)
{
}

static Source *
open_connection(Oid server_id, const char *application_name, bool replication)
{
	ForeignServer *server = GetForeignServer(server_id);
	UserMapping *mapping = GetUserMapping(GetUserId(), server_id);
	List *options = list_concat_copy(server->options, mapping->options);
	Parameters parameters = connection_parameters(options, application_name, replication);
	const char *password = foreign_option(options, "password");
	Source *source = palloc0(sizeof(Source));

	if (needs_password(mapping) && (password == NULL || password[0] == '\0'))
		report_password_needed(
			"Non-superusers must provide a password in the user mapping.",
			"Add one with ALTER USER MAPPING.");

	source->server = server_id;
	source->server_name = server->servername;
	source->cleanup = (MemoryContextCallback){close_on_reset, source};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &source->cleanup);

	source->connection =
		PQconnectStartParams(parameters.keywords, parameters.values, false);
	if (source->connection == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	ReserveExternalFD();
	PQsetNoticeReceiver(source->connection, ignore_notice, NULL);
	PQsetErrorVerbosity(source->connection, PQERRORS_VERBOSE);
	await_connection(source, foreign_option(options, "connect_timeout"));
	PQsetErrorVerbosity(source->connection, PQERRORS_DEFAULT);
	PQsetnonblocking(source->connection, true);

	if (needs_password(mapping) && !PQconnectionUsedPassword(source->connection))
		report_password_needed(
			"Non-superusers cannot connect if the source does not ask for a password.",
			"Change the source's authentication method.");

	source->version = PQserverVersion(source->connection);
	if (source->version < 120000)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("server \"%s\" is older than PostgreSQL 12", source->server_name),
				errhint("Read it through its wrapper, with transport => 'fdw'."));
	return source;
}

/* The connection lasts as long as the current memory context, at most. */
Source *
source_connect(Oid server, const char *application_name)
{
	return open_connection(server, application_name, false);
}

/* Likewise, for logical replication. */
Source *
source_connect_sender(Oid server, const char *application_name)
{
	Source *source = open_connection(server, application_name, true);

	source_pin_session(source);
	source->backend_pid = pg_strtoint32(source_row(source, "SELECT pg_backend_pid()")[0]);
	return source;
}

void
source_close(Source *source)
{
	if (source->connection == NULL)
		return;
	PQfreemem(source->message);
	PQclear(source->result);
	PQfinish(source->connection);
	ReleaseExternalFD();
	source->connection = NULL;
}

Source *
source_find(const List *sources, Oid server)
{
	foreach_ptr (Source, source, sources)
		if (source->server == server)
			return source;
	return NULL;
}
