/*
 * mail.c
 *		Handing alerts to bulkload.alert_command, without ever waiting for it.
 */
#include "postgres.h"

#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mb/pg_wchar.h"
#include "pgtime.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "settings.h"
#include "worker/supervisor.h"

#define MAX_COMMANDS 8
#define COMMAND_TIMEOUT_MS 60000
#define POLL_MS 200

extern char **environ;

typedef struct Command
{
	pid_t pid; /* 0 if the place is free */
	TimestampTz started_at;
} Command;

static Command commands[MAX_COMMANDS];

static Command *
free_place(void)
{
	for (Command *command = commands; command < commands + MAX_COMMANDS; command++)
		if (command->pid == 0)
			return command;
	return NULL;
}

bool
mail_has_room(void)
{
	return free_place() != NULL;
}

/* To some mailers, a line with just a dot ends the message. */
static char *
indent(const char *text)
{
	StringInfoData indented;

	initStringInfo(&indented);
	for (; *text != '\0'; text++)
		if (*text == '\n' || *text == '\r')
			appendStringInfoString(&indented, "\n  ");
		else
			appendStringInfoChar(&indented, *text);
	return indented.data;
}

/* Names and messages are users' text, and so stay out of the headers. */
static char *
compose(const Notice *notice, const char *database, int encoding)
{
	const char *charset = get_encoding_name_for_icu(encoding);
	pg_time_t now = timestamptz_to_time_t(GetCurrentTimestamp());
	char date[64];

	pg_strftime(date, sizeof(date), "%a, %d %b %Y %H:%M:%S +0000", pg_gmtime(&now));
	return psprintf("%s%s%s"
					"Subject: bulkload: %s in job " INT64_FORMAT "\n"
					"Date: %s\n"
					"Auto-Submitted: auto-generated\n"
					"MIME-Version: 1.0\n"
					"Content-Type: text/plain; charset=%s\n"
					"Content-Transfer-Encoding: 8bit\n"
					"\n"
					"Job " INT64_FORMAT " in database %s%s%s:\n\n%s\n\n%s\n",
					settings.alert_to[0] ? "To: " : "", settings.alert_to,
					settings.alert_to[0] ? "\n" : "", notice->kind, notice->job_id, date,
					charset ? charset : "unknown-8bit", notice->job_id, indent(database),
					cluster_name[0] ? " of " : "", cluster_name, indent(notice->message),
					indent(notice->detail));
}

/* In a process group of its own, so that all of it can be ended. */
static int
spawn(pid_t *pid, int input)
{
	char *arguments[] = {"sh", "-c", settings.alert_command, NULL};
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all;
	int error;

	sigfillset(&all);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
	error = posix_spawn(pid, "/bin/sh", &actions, &attributes, arguments, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return error;
}

/* The caller has checked mail_has_room(). */
void
mail_send(const Notice *notice, const char *database, int encoding)
{
	Command *command = free_place();
	char *mail = compose(notice, database, encoding);
	int ends[2];

	if (settings.alert_command[0] == '\0')
		return;
	if (pipe(ends) != 0)
	{
		ereport(LOG, errmsg("could not run bulkload.alert_command: %m"));
		return;
	}

	/* A mail is far smaller than a pipe, so it is all there before the command starts. */
	if (!pg_set_noblock(ends[1]) || write(ends[1], mail, strlen(mail)) < 0)
		ereport(LOG, errmsg("could not write to bulkload.alert_command: %m"));
	close(ends[1]);
	if ((errno = spawn(&command->pid, ends[0])) != 0)
	{
		ereport(LOG, errmsg("could not run bulkload.alert_command: %m"));
		command->pid = 0;
	}
	close(ends[0]);
	command->started_at = GetCurrentTimestamp();
}

void
mail_reap(TimestampTz now, TimestampTz *wake_at)
{
	for (Command *command = commands; command < commands + MAX_COMMANDS; command++)
	{
		int status = 0;

		if (command->pid == 0)
			continue;
		if (waitpid(command->pid, &status, WNOHANG) != 0)
		{
			if (status != 0)
				ereport(LOG, errmsg("bulkload.alert_command failed: %s",
									wait_result_to_str(status)));
			command->pid = 0;
			continue;
		}
		if (TimestampDifferenceExceeds(command->started_at, now, COMMAND_TIMEOUT_MS))
			kill(-command->pid, SIGKILL);
		wake_by(wake_at, TimestampTzPlusMilliseconds(now, POLL_MS));
	}
}
