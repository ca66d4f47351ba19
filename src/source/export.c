/*
 * export.c
 *		The source's side of the transport "native": scanning a page range.
 *
 * A tuple that already has the layout asked for goes out as it is stored.  Any
 * other is formed anew, which brings in its TOAST values, still compressed, fills
 * in columns that were added later or are virtual, and leaves dropped columns'
 * bytes behind.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xlog.h"
#include "catalog/pg_am.h"
#include "mb/pg_wchar.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "source/native.h"

#define FORMAT_VERSION 1

/* Stored values stay compressed, in whichever way this build can. */
#ifdef USE_LZ4
#define TOAST_METHODS "pglz lz4"
#else
#define TOAST_METHODS "pglz"
#endif

typedef struct Export
{
	TupleDesc stored;
	TupleDesc wanted;
	const char *forms;
	int *origins;		  /* the stored column of each wanted one, or -1 */
	ExprState **computed; /* for virtual columns, which are stored as NULL */
	FmgrInfo *outputs;
	bool same_layout;
	List *withheld; /* stored columns that must be NULL for a tuple to go out as it is */
	Datum *values;
	bool *nulls;
	EState *estate;
	ExprContext *row; /* holds the stored row, and the memory for its new form */
} Export;

/* Two servers can exchange stored tuples if this text is the same on both. */
const char *
native_format(void)
{
	const uint16 probe = 1;

	return psprintf("%d %s %s-endian align %d/%d/%d names %d " TOAST_METHODS,
					FORMAT_VERSION, GetDatabaseEncodingName(),
					*(const char *) &probe ? "little" : "big", ALIGNOF_INT,
					ALIGNOF_DOUBLE, MAXIMUM_ALIGNOF, NAMEDATALEN);
}

/* A table given by its OID has not been through the parser's check of its schema. */
static void
check_privileges(Oid relid)
{
	Oid schema = get_rel_namespace(relid);

	if (!OidIsValid(schema))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	if (object_aclcheck(NamespaceRelationId, schema, GetUserId(), ACL_USAGE) !=
		ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SCHEMA, get_namespace_name(schema));
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(relid));
}

static Relation
open_exportable(Oid relid)
{
	Relation rel;

	check_privileges(relid);
	rel = table_open(relid, AccessShareLock);

	if ((rel->rd_rel->relkind != RELKIND_RELATION &&
		 rel->rd_rel->relkind != RELKIND_MATVIEW) ||
		rel->rd_rel->relam != HEAP_TABLE_AM_OID || !RelationIsScannable(rel) ||
		RELATION_IS_OTHER_TEMP(rel) ||
		(RecoveryInProgress() && !RelationIsPermanent(rel)))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" has no heap to export", RelationGetRelationName(rel)),
				errhint("Load it with transport => 'binary'."));
	if (check_enable_rls(relid, InvalidOid, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("row-level security applies to table \"%s\"",
					   RelationGetRelationName(rel)),
				errhint("Read it as a role with BYPASSRLS."));
	return rel;
}

static void
add_column(Export *export, Relation rel, int index, const char *name)
{
	AttrNumber attnum = (AttrNumber) (index + 1);
	AttrNumber origin =
		name ? get_attnum(RelationGetRelid(rel), name) : InvalidAttrNumber;

	if (name != NULL && origin <= 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist", name,
					   RelationGetRelationName(rel)));
	export->origins[index] = origin - 1;

	if (name != NULL && export->forms[index] != FORM_TEXT)
		TupleDescCopyEntry(export->wanted, attnum, export->stored, origin);
	else
		TupleDescInitEntry(export->wanted, attnum, NULL, TEXTOID, -1, 0);

	if (name == NULL)
		export->withheld = lappend_int(export->withheld, index);
	else if (export->forms[index] == FORM_TEXT)
	{
		Oid output;
		bool varlena;

		getTypeOutputInfo(TupleDescAttr(export->stored, origin - 1)->atttypid, &output,
						  &varlena);
		fmgr_info(output, &export->outputs[index]);
	}
	if (name == NULL)
		return;

	if (TupleDescAttr(export->stored, origin - 1)->attgenerated ==
		ATTRIBUTE_GENERATED_VIRTUAL)
		export->computed[index] = ExecPrepareExpr(
			(Expr *) build_generation_expression(rel, origin), export->estate);
	if (origin != attnum || export->forms[index] != FORM_STORED ||
		export->computed[index])
		export->same_layout = false;
}

static Export *
export_begin(Relation rel, const List *columns, const char *forms)
{
	Export *export = palloc0(sizeof(Export));
	int count = list_length(columns);

	if (count > MaxTupleAttributeNumber || strlen(forms) != (size_t) count ||
		strspn(forms, (char[]){FORM_STORED, FORM_EXPANDED, FORM_TEXT, 0}) !=
			(size_t) count)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("each column needs one form, and there may be at most %d",
					   MaxTupleAttributeNumber));

	export->stored = RelationGetDescr(rel);
	export->wanted = CreateTemplateTupleDesc(count);
	export->forms = forms;
	export->origins = palloc(sizeof(int) * count);
	export->computed = palloc0(sizeof(ExprState *) * count);
	export->outputs = palloc(sizeof(FmgrInfo) * count);
	export->same_layout = count == export->stored->natts;
	export->values = palloc(sizeof(Datum) * count);
	export->nulls = palloc(sizeof(bool) * count);
	export->estate = CreateExecutorState();
	export->row = GetPerTupleExprContext(export->estate);
	export->row->ecxt_scantuple =
		MakeSingleTupleTableSlot(export->stored, &TTSOpsHeapTuple);
	for (int i = 0; i < count; i++)
		add_column(export, rel, i, list_nth(columns, i));
	return export;
}

static void
export_end(Export *export)
{
	ExecDropSingleTupleTableSlot(export->row->ecxt_scantuple);
	FreeExecutorState(export->estate);
}

static inline bool
goes_as_stored(const Export *export, HeapTuple tuple)
{
	ListCell *cell;

	if (!export->same_layout || HeapTupleHasExternal(tuple) ||
		HeapTupleHeaderGetNatts(tuple->t_data) != export->stored->natts)
		return false;
	foreach (cell, export->withheld)
		if (HeapTupleNoNulls(tuple) ||
			!att_isnull(lfirst_int(cell), tuple->t_data->t_bits))
			return false;
	return true;
}

static Datum
export_value(Export *export, int index, Datum value)
{
	struct varlena *varlena;

	if (export->forms[index] == FORM_TEXT)
		return CStringGetTextDatum(OutputFunctionCall(&export->outputs[index], value));
	if (TupleDescAttr(export->wanted, index)->attlen != -1)
		return value;

	varlena = (struct varlena *) DatumGetPointer(value);
	if (export->forms[index] == FORM_EXPANDED)
		return PointerGetDatum(pg_detoast_datum_packed(varlena));
	return VARATT_IS_EXTERNAL(varlena) ? PointerGetDatum(detoast_external_attr(varlena)) :
										 value;
}

static HeapTuple
reform_tuple(Export *export, HeapTuple tuple)
{
	TupleTableSlot *stored = export->row->ecxt_scantuple;
	MemoryContext old;

	ResetExprContext(export->row);
	old = MemoryContextSwitchTo(export->row->ecxt_per_tuple_memory);
	slot_getallattrs(ExecStoreHeapTuple(tuple, stored, false));
	for (int i = 0; i < export->wanted->natts; i++)
	{
		int origin = export->origins[i];
		Datum value = origin < 0 ? (Datum) 0 : stored->tts_values[origin];

		export->nulls[i] = origin < 0 || stored->tts_isnull[origin];
		if (export->computed[i] != NULL)
			value = ExecEvalExpr(export->computed[i], export->row, &export->nulls[i]);
		if (!export->nulls[i])
			export->values[i] = export_value(export, i, value);
	}
	tuple = heap_form_tuple(export->wanted, export->values, export->nulls);
	MemoryContextSwitchTo(old);
	return tuple;
}

/* Send the visible rows of some pages, and count them; end_page and limit may be -1. */
int64
native_export(Oid relid, int64 first_page, int64 end_page, const List *columns,
			  const char *forms, const char *compression, int64 limit)
{
	Relation rel = open_exportable(relid);
	Export *export = export_begin(rel, columns, forms);
	BlockSender *sender = sender_begin(compression);

	/* As any scan of a large table, this reads through a ring and spares the cache. */
	TableScanDesc scan =
		table_beginscan_strat(rel, GetActiveSnapshot(), 0, NULL, true, false);
	int64 pages = ((HeapScanDesc) scan)->rs_nblocks;
	int64 rows = 0;
	HeapTuple tuple;

	if (end_page < 0 || end_page > pages)
		end_page = pages;
	if (first_page >= 0 && first_page < end_page)
	{
		heap_setscanlimits(scan, (BlockNumber) first_page,
						   (BlockNumber) (end_page - first_page));
		for (; rows != limit && (tuple = heap_getnext(scan, ForwardScanDirection));
			 rows++)
			sender_add(sender, goes_as_stored(export, tuple) ?
								   tuple :
								   reform_tuple(export, tuple));
		sender_flush(sender);
	}

	table_endscan(scan);
	export_end(export);
	table_close(rel, NoLock);
	return rows;
}
