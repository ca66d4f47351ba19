/*
 * definition.h
 *		The definition of a PostgreSQL source's table, for creating its like.
 */
#ifndef BULKLOAD_DEFINITION_H
#define BULKLOAD_DEFINITION_H

#include "source/connection.h"
#include "util/blueprint.h"

extern void definition_fetch(Source *source, const char *name, Blueprint *blueprint);

#endif
