/*
 * origin.h
 *		What following needs to know about, and from, the source's tables.
 */
#ifndef BULKLOAD_ORIGIN_H
#define BULKLOAD_ORIGIN_H

#include "catalog/table.h"
#include "follow/message.h"
#include "source/connection.h"

/* origin.c */
extern char *origin_published(const List *tables);
extern void origin_add_leaf(int64 job_id, int table_no, const SentRelation *leaf);
extern void origin_await_visible(Source *source, TransactionId xid);
extern Oid origin_root_of(Source *source, Oid relation, const List *roots);
extern bool origin_fetch_unchanged(const JobTable *table, const SentRelation *sent,
								   SentValue *row, TransactionId xid);
extern bool origin_is_written(Source *source, const List *tables);

/* check.c */
extern void follow_check_distinct(const List *tables);
extern void follow_check_ends(const JobTable *table);
extern void follow_check_still_published(Source *source, const char *publication,
										 const JobTable *table);

#endif
