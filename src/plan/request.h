/*
 * request.h
 *		From the arguments of a call to its pairs of source and target.
 */
#ifndef BULKLOAD_REQUEST_H
#define BULKLOAD_REQUEST_H

#include "catalog/table.h"
#include "source/describe.h"

typedef struct Requested
{
	JobTable table;
	bool by_name;
	bool matched_loosely; /* the target's name differs in case */

	/* for a source that is read from PostgreSQL */
	RemoteTable *remote;
	struct Origin *origin;
} Requested;

typedef struct Request
{
	List *tables;
	List *excluded; /* OIDs of foreign tables */
	char *print;	/* changes when the same arguments come to mean other tables */
} Request;

extern Request *request_resolve(Jsonb *arguments, LoadMode mode);

#endif
