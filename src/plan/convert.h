/*
 * convert.h
 *		Expressions that turn a fetched value into a column's type.
 */
#ifndef BULKLOAD_CONVERT_H
#define BULKLOAD_CONVERT_H

#include "nodes/primnodes.h"

/* With "valid_only", a domain's NOT VALID constraints reject nothing. */
extern Expr *convert_through_text(Expr *value, Oid type, Oid collation, bool valid_only);
extern Expr *convert_value(Expr *value, Oid type, int32 typmod, bool valid_only);

#endif
