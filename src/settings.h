/*
 * settings.h
 *		The bulkload.* settings, which bulkload.c defines.
 */
#ifndef BULKLOAD_SETTINGS_H
#define BULKLOAD_SETTINGS_H

typedef struct Settings
{
	int max_workers;
	int heartbeat_timeout; /* ms */
	int max_attempts;
	int reconnect_timeout; /* ms */
	int checkpoint_size;   /* kB */
	char *alert_command;
	char *alert_to;
	char *trusted_servers;
	int history_retention; /* s */
	int wal_alert_size;	   /* MB */
} Settings;

extern Settings settings;

#endif
