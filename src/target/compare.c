/*
 * compare.c
 *		Telling whether a target's values are equal: in SQL, and by index.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#include "compat.h"
#include "target/compare.h"

/* Compares two expressions of the column's type, under any search path. */
char *
equality_text(const char *left, const char *right, Form_pg_attribute column)
{
	Oid type = column->atttypid;
	Oid equals = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;
	StringInfoData text;

	if (!OidIsValid(equals))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("key column \"%s\" has no equality operator",
					   NameStr(column->attname)),
				errhint("Choose other columns with \"key\"."));

	/* A built-in type needs no cast, and one would keep Citus from joining by shard. */
	if (getBaseType(type) < FirstGenbkiObjectId)
		return psprintf("%s OPERATOR(pg_catalog.=) %s", left, right);
	initStringInfo(&text);
	generate_operator_clause(&text, left, type, equals, right, type);
	return text.data;
}

/* Keys for the leading columns of a B-tree, which lack only their arguments. */
void
equality_keys(Relation index, ScanKey keys, int count)
{
	for (int k = 0; k < count; k++)
	{
		Oid type = index->rd_opcintype[k];
		Oid equals =
			get_opfamily_member(index->rd_opfamily[k], type, type, BTEqualStrategyNumber);

		ScanKeyEntryInitialize(&keys[k], 0, (AttrNumber) (k + 1), BTEqualStrategyNumber,
							   InvalidOid, index->rd_indcollation[k], get_opcode(equals),
							   (Datum) 0);
	}
}
