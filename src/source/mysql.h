/*
 * mysql.h
 *		Guarding against what mysql_fdw gets wrong without an error.
 */
#ifndef BULKLOAD_MYSQL_H
#define BULKLOAD_MYSQL_H

#include "nodes/plannodes.h"
#include "utils/relcache.h"

#include "source/reader.h"

/* mysql.c */
extern void mysql_check_columns(Relation foreign, Oid server);
extern void mysql_check_row_count(const Range *range, const RowFormat *format, int64 rows,
								  int64 count_before);
extern void mysql_check_zero_bytes(const Range *range, const RowFormat *format);

/* mysql_query.c */
extern char *mysql_has_zero_byte(const char *column);
extern void mysql_amend_query(PlannedStmt *statement);

#endif
