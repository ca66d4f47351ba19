/*
 * shard.h
 *		Targets whose rows are on other servers: Citus tables and foreign tables.
 *
 * Neither is ever written directly.  They differ in what makes a retry exact:
 *
 * - Citus commits on its nodes in two phases, decided by our own commit, so rows and
 *	 checkpoint stay atomic.  The rows for a distributed table wait in a "stage" that is
 *	 colocated with it, and their work table stays empty.
 * - A foreign server commits by itself, before we do.  Rows wait in the work table, and
 *	 only statements that can be repeated are run.
 */
#ifndef BULKLOAD_SHARD_H
#define BULKLOAD_SHARD_H

#include "catalog/work.h"
#include "source/foreign.h"
#include "target/apply.h"
#include "target/inspect.h"
#include "target/live_table.h"
#include "util/sql.h"

/* citus.c */
extern bool citus_shards_schema(Oid schema);
extern bool citus_serves_job(int64 job_id);
extern char *citus_hash_column(Oid relid);
extern bool citus_are_colocated(Oid one, Oid other);
extern void citus_check_not_shard(Oid target);
extern void citus_check_coordinator(Oid target);
extern void citus_check_role(void);
extern void citus_require_nodes(void);
extern void citus_share_formats(void);
extern void citus_settle(Oid target);
extern void citus_choose_connections(Oid target);
extern void citus_enlist(Oid relid);

/* remote.c */
extern bool shard_is_target(Oid target);
extern List *shard_attributes(Oid relid);
extern char *shard_columns(Oid relid);
extern List *shard_primary_key(Oid relid);
extern char *shard_insert_text(Oid relid, const char *rows);
extern char *shard_insert_nothing(Oid relid);
extern int64 shard_run(const char *sql, const SqlArg *args, int nargs);
extern List *shard_select(const char *sql, const SqlArg *args, int nargs);
extern bool shard_has_rows(Oid leaf);

/* check.c */
extern void shard_refuse(Oid target, const char *what, const char *why, const char *hint);
extern void shard_check_new_table(const JobTable *table);
extern void shard_check_followed(Oid target);
extern void shard_check_replaced(const List *tables);
extern void shard_check_max_errors(Oid target, int64 max_errors);
extern void shard_check_table(const Job *job, const JobTable *table);
extern void shard_check_statement(Statement *statement);

/* foreign_target.c */
extern Wrapper foreign_target_wrapper(Oid leaf);
extern const char *foreign_target_option(Oid leaf, const char *name);
extern void foreign_target_refuse_repeating(Oid target, const char *mode);
extern void foreign_target_check(const Job *job, const JobTable *table);
extern void foreign_target_settle(Oid target);
extern void foreign_target_check_key(const Statement *statement);
extern void foreign_target_check_upserted(const Portion *portion);

/* postgres_target.c */
extern void postgres_target_check(Relation leaf, LoadMode mode);
extern char *postgres_target_dependant(Oid leaf, const List *leaves);
extern void postgres_target_await_writers(Oid leaf);

/* mysql_target.c */
extern List *mysql_target_leaves(Oid target);
extern void mysql_target_check(Relation leaf);
extern void mysql_target_check_key(const Statement *statement);
extern void mysql_target_check_values(const Work *work);
extern void mysql_target_amend_scans(const PlannedStmt *statement, Plan *plan);
extern void mysql_target_check_readable(Oid target, const char *columns);
extern void mysql_target_check_connected(Oid target);

/* stage.c */
extern const char *stage_column(Oid leaf, TupleDesc staged, const Statement *statement);
extern void shard_prepare(Oid work, Oid leaf, const Statement *statement);
extern Oid shard_create_work_table(Oid leaf, const char *name);
extern Oid stage_or_work_table(Oid work);
extern void stage_check_colocated(Oid work, Oid target);
extern int64 stage_tag(const Task *task);
extern void stage_seal(const Work *work);
extern void stage_drop(Oid work);

/* stage_writer.c */
typedef struct StageWriter StageWriter;

extern StageWriter *stage_writer_begin(Relation work, const Task *task, int writer_count);
extern void stage_writer_put(StageWriter *writer, HeapTuple tuple);
extern const Extent *stage_writer_finish(StageWriter *writer);

/* deliver.c */
extern void shard_seal(const Work *work);
extern void shard_settle(Oid target);
extern void shard_apply(Portion *portion);
extern void shard_publish(const Work *work);
extern void shard_clear(Oid leaf, const char *condition);

/* citus_table.c, citus_batch.c */
extern LiveTable *citus_table_open(Oid target);
extern LiveTable *citus_batch_open(Oid target);

#endif
