/*
 * bulkload.c
 *		Loading the library, and its settings.
 */
#include "postgres.h"

#include <limits.h>

#include "fmgr.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "utils/guc.h"
#include "utils/varlena.h"

#include "api/vacuum.h"
#include "compat.h"
#include "settings.h"
#include "worker/registry.h"
#include "worker/supervisor.h"

PG_MODULE_MAGIC;

Settings settings;

static bool
check_name_list(char **value, void **extra, GucSource source)
{
	List *names;

	if (SplitIdentifierString(pstrdup(*value), ',', &names))
		return true;
	GUC_check_errdetail("List syntax is invalid.");
	return false;
}

/* The recipients go into a mail header, where a line break would start another. */
static bool
check_one_line(char **value, void **extra, GucSource source)
{
	if (strpbrk(*value, "\r\n") == NULL)
		return true;
	GUC_check_errdetail("The value must not contain a line break.");
	return false;
}

static void
define_number(const char *name, const char *description, int *variable, int boot, int min,
			  int flags)
{
	DefineCustomIntVariable(name, description, NULL, variable, boot, min, INT_MAX,
							PGC_SIGHUP, flags, NULL, NULL, NULL);
}

static void
define_text(const char *name, const char *description, char **variable, int flags,
			GucStringCheckHook check)
{
	DefineCustomStringVariable(name, description, NULL, variable, "", PGC_SIGHUP, flags,
							   check, NULL, NULL);
}

void
_PG_init(void)
{
	/* A source needs only the export function, and no preloading. */
	if (!process_shared_preload_libraries_in_progress)
		return;

	DefineCustomIntVariable(
		"bulkload.max_workers", "Sets the number of workers that all jobs share.",
		"0 means as many as max_worker_processes leaves.", &settings.max_workers, 0, 0,
		MAX_BACKENDS, PGC_POSTMASTER, 0, NULL, NULL, NULL);
	define_number("bulkload.heartbeat_timeout",
				  "Sets the time without progress after which a process counts as hung.",
				  &settings.heartbeat_timeout, 15 * 60 * 1000, 0, GUC_UNIT_MS);
	define_number("bulkload.max_attempts",
				  "Sets the tries in a row before a passing fault fails a segment.",
				  &settings.max_attempts, 10, 1, 0);
	define_number("bulkload.reconnect_timeout",
				  "Sets how long an unreachable source is waited for.",
				  &settings.reconnect_timeout, 60 * 60 * 1000, 0, GUC_UNIT_MS);
	define_number("bulkload.checkpoint_size",
				  "Sets the most data between two commits of a segment.",
				  &settings.checkpoint_size, 64 * 1024, 64, GUC_UNIT_KB);
	define_number("bulkload.history_retention",
				  "Sets how long finished jobs stay listed.", &settings.history_retention,
				  30 * 24 * 60 * 60, 0, GUC_UNIT_S);
	define_number(
		"bulkload.wal_alert_size",
		"Sets the WAL that a stopped job may hold back on its source before an alert.",
		&settings.wal_alert_size, 1024, 0, GUC_UNIT_MB);
	define_text("bulkload.alert_command",
				"Sets the shell command that gets each alert as an e-mail.",
				&settings.alert_command, GUC_SUPERUSER_ONLY, NULL);
	define_text("bulkload.alert_to", "Sets the recipients of alerts.", &settings.alert_to,
				0, check_one_line);
	define_text("bulkload.trusted_servers",
				"Lists the foreign servers from which stored tuples are accepted.",
				&settings.trusted_servers, GUC_LIST_INPUT, check_name_list);
	MarkGUCPrefixReserved("bulkload");

	registry_install();
	supervisor_install();
	vacuum_hook_install();
}
