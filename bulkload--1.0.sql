-- complain if script is sourced in psql, rather than via CREATE EXTENSION
\echo Use "CREATE EXTENSION bulkload" to load this file. \quit

-- Others may create objects in the extension's schema, so no name is looked up there.
SET LOCAL search_path = pg_catalog, pg_temp;

-- Whoever owns this schema could put tables of their own in the place of ours.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace
                   WHERE e.extname = 'bulkload' AND n.nspname = 'bulkload') THEN
        CREATE SCHEMA bulkload;
    ELSIF NOT (SELECT rolsuper FROM pg_namespace n JOIN pg_roles r ON r.oid = n.nspowner
               WHERE n.nspname = 'bulkload') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "bulkload" must belong to a superuser',
            HINT = 'Change its owner with ALTER SCHEMA.';
    END IF;
END $$;
COMMENT ON SCHEMA bulkload IS 'Views of bulkload; USAGE on it lets a role run loads';

CREATE SCHEMA bulkload_work;
COMMENT ON SCHEMA bulkload_work IS 'Work tables of unfinished loads; grant nothing on it';

CREATE TYPE bulkload.role_id;

CREATE FUNCTION bulkload.role_id_in(cstring)
RETURNS bulkload.role_id LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'bulkload_role_id_in';
COMMENT ON FUNCTION bulkload.role_id_in IS 'Internal: input of role_id';

CREATE FUNCTION bulkload.role_id_out(bulkload.role_id)
RETURNS cstring LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'bulkload_role_id_out';
COMMENT ON FUNCTION bulkload.role_id_out IS 'Internal: output of role_id';

CREATE TYPE bulkload.role_id (INPUT = bulkload.role_id_in, OUTPUT = bulkload.role_id_out, LIKE = oid);
COMMENT ON TYPE bulkload.role_id
    IS 'Internal: like regrole, but restores where the role is missing';

CREATE CAST (bulkload.role_id AS oid) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (bulkload.role_id AS oid) IS 'Internal: a role_id is an OID';
CREATE CAST (oid AS bulkload.role_id) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON CAST (oid AS bulkload.role_id) IS 'Internal: a role_id is an OID';

--
-- Tables.  Only the C code in src/catalog writes them.  Each has a primary
-- key, because a publication FOR ALL TABLES takes them in.  An "error" is an
-- object with the fields of an error report.
--

CREATE TABLE bulkload.job (
    job_id          bigserial PRIMARY KEY,
    owner           bulkload.role_id NOT NULL,
    arguments       jsonb NOT NULL,         -- what makes two calls the same; no defaults
    settings        jsonb NOT NULL,         -- the caller's TimeZone and the like
    matched         text NOT NULL,          -- fingerprint of the tables that they named
    mode            text NOT NULL,
    state           text NOT NULL DEFAULT 'queued',
    phase           text NOT NULL DEFAULT 'reading',
    workers         int NOT NULL DEFAULT 1,
    max_rate        bigint NOT NULL,        -- bytes a second; 0 for no limit
    max_errors      bigint NOT NULL,
    epoch           int NOT NULL DEFAULT 0, -- counts the snapshots taken
    system_id       bigint NOT NULL,        -- of the cluster that it was last in
    failures        int NOT NULL DEFAULT 0, -- leaders started since the last progress
    away_since      timestamptz,            -- when the source stopped answering
    free_space      bigint,                 -- bytes that were left when a disk filled
    started_at      timestamptz,
    resumed_at      timestamptz,
    earlier_time    interval NOT NULL DEFAULT '0', -- spent running before resumed_at
    finished_at     timestamptz,
    error           jsonb
);
COMMENT ON TABLE bulkload.job IS 'Internal: see the view jobs';

CREATE TABLE bulkload.job_table (
    job_id          bigint,
    table_no        int,                    -- tables are worked on in this order
    source          oid NOT NULL,
    source_name     text NOT NULL,
    server          oid NOT NULL,
    remote_name     text NOT NULL,
    target          oid,                    -- NULL until a missing target is created
    target_schema   name NOT NULL,
    target_name     name NOT NULL,
    creates_target  boolean NOT NULL,
    holds_target    boolean NOT NULL DEFAULT true,
    options         jsonb NOT NULL,
    filter          text,                   -- with its stable functions folded
    local_filter    text,                   -- the part of it that is evaluated here
    step            text NOT NULL DEFAULT 'planning',
    protocol        text NOT NULL DEFAULT 'direct',
    transport       text NOT NULL DEFAULT 'auto',
    split           text NOT NULL DEFAULT 'auto',
    reason          text,
    bytes           bigint NOT NULL DEFAULT 0,
    source_columns  jsonb,
    source_scope    text,                   -- a condition that every read carries
    source_print    text,                   -- fingerprints, to notice DDL
    target_print    text,
    index_print     text,
    file_print      text,
    mapping_print   text,                   -- the foreign table's columns, for incremental
    provable        boolean NOT NULL DEFAULT false,
    lockable        boolean NOT NULL DEFAULT false,
    key_is_unique   boolean NOT NULL DEFAULT false, -- the source vouches for it
    followed        jsonb,                  -- the source as its stream will name it
    baseline_job    bigint,                 -- the run that "incremental" builds on
    source_sequences jsonb,                 -- position by source column
    sequences       jsonb,                  -- position by the target's sequence
    indivisible     boolean NOT NULL DEFAULT false, -- must be applied in one statement
    apply_group     int,                    -- tables that are applied together
    foreign_keys    jsonb,                  -- to add to a created target
    note            text,                   -- for the summary
    error           jsonb,
    PRIMARY KEY (job_id, table_no)
);
CREATE UNIQUE INDEX job_table_busy ON bulkload.job_table (target_schema, target_name)
    WHERE holds_target;
CREATE INDEX job_table_target ON bulkload.job_table (target);
CREATE INDEX job_table_source ON bulkload.job_table (source) WHERE holds_target;
COMMENT ON TABLE bulkload.job_table IS 'Internal: see the view tables';

CREATE TABLE bulkload.segment (
    segment_id      bigserial PRIMARY KEY,
    job_id          bigint NOT NULL,
    table_no        int NOT NULL,
    predicate       text NOT NULL
);
CREATE INDEX segment_table ON bulkload.segment (job_id, table_no);
COMMENT ON TABLE bulkload.segment IS 'Internal: see the view segments';

CREATE TABLE bulkload.task (
    task_id         bigserial PRIMARY KEY,
    job_id          bigint NOT NULL,
    table_no        int NOT NULL,
    kind            text NOT NULL,
    state           text NOT NULL,
    attempt         int NOT NULL DEFAULT 0, -- only the latest claim may commit
    failures        int NOT NULL DEFAULT 0,
    not_before      timestamptz,
    pid             int,
    work_table      oid,
    object          oid,                    -- an index, a constraint or a source relation
    segment_id      bigint,
    relation        text,                   -- what to read, as the source's SQL
    condition       text,
    first_page      bigint,
    end_page        bigint,
    open_ended      boolean NOT NULL DEFAULT false,
    weight          bigint NOT NULL DEFAULT 0,
    quota           bigint,                 -- this batch's share of max_rows
    epoch           int,                    -- the snapshot that its rows show
    rows_read       bigint,
    rows_loaded     bigint,
    bytes_read      bigint NOT NULL DEFAULT 0, -- over all completed attempts
    rows_inserted   bigint,
    rows_updated    bigint,
    rows_deleted    bigint,
    error           jsonb
);
CREATE INDEX task_table ON bulkload.task (job_id, table_no, task_id);
CREATE INDEX task_queue ON bulkload.task (job_id, table_no, task_id) WHERE state = 'pending';
CREATE INDEX task_open ON bulkload.task (job_id, table_no)
    WHERE state IN ('pending', 'running', 'failed', 'halted');
CREATE INDEX task_running ON bulkload.task (job_id) WHERE state = 'running';
COMMENT ON TABLE bulkload.task IS 'Internal: the queue of work';

CREATE TABLE bulkload.snapshot (
    job_id          bigint,
    server          oid,
    epoch           int,
    name            text NOT NULL,
    oldest_xid      bigint NOT NULL,
    next_xid        bigint NOT NULL,
    lsn             bigint NOT NULL,
    system_id       text NOT NULL,
    timeline        bigint NOT NULL,        -- 0 on a standby
    incarnation     text NOT NULL,          -- changes when the source crashes
    flushed         boolean NOT NULL,
    PRIMARY KEY (job_id, server, epoch)
);
COMMENT ON TABLE bulkload.snapshot IS 'Internal: the snapshots that jobs have read under';

CREATE TABLE bulkload.work_table (
    work_table      oid PRIMARY KEY,
    job_id          bigint NOT NULL,
    table_no        int,                    -- NULL once it only waits to be dropped
    leaf            oid,                    -- the table or partition that it stands for;
    filenode        oid,                    --   NULL for the schema of a draft target
    draft_name      name,                   -- of that schema; pg_upgrade changes its OID
    seal            text                    -- what it held when it was sealed
);
CREATE INDEX work_table_table ON bulkload.work_table (table_no, job_id);
CREATE INDEX work_table_leaf ON bulkload.work_table (leaf, job_id);
COMMENT ON TABLE bulkload.work_table IS 'Internal: where rows wait to be published';

CREATE TABLE bulkload.extent (
    work_table      oid,
    task_id         bigint,
    attempt         int NOT NULL,
    row_count       bigint,                 -- NULL once the pages are up for reuse
    runs            bytea NOT NULL,         -- first page and length, 4 bytes each
    PRIMARY KEY (work_table, task_id)
);
CREATE INDEX extent_task ON bulkload.extent (task_id);
COMMENT ON TABLE bulkload.extent IS 'Internal: the pages that each batch has committed';

CREATE TABLE bulkload.stream (
    job_id          bigint PRIMARY KEY,
    server          oid NOT NULL,
    slot_name       text NOT NULL,
    publication     text NOT NULL,
    owns_publication boolean NOT NULL,
    applied_lsn     pg_lsn,                 -- commits together with the changes
    changed_lsn     pg_lsn,                 -- applied_lsn as the last change left it
    source_lsn      pg_lsn,
    behind_since    timestamptz,            -- when the oldest unapplied change committed
    last_commit_at  timestamptz,
    last_operation  text
);
COMMENT ON TABLE bulkload.stream IS 'Internal: see the view streams';

CREATE TABLE bulkload.event (
    event_id        bigserial PRIMARY KEY,
    job_id          bigint NOT NULL,
    at              timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind            text NOT NULL,
    message         text NOT NULL,
    detail          text
);
CREATE INDEX event_job ON bulkload.event (job_id, event_id);
COMMENT ON TABLE bulkload.event IS 'Internal: see the view events';

CREATE TABLE bulkload.reject (
    reject_id       bigserial PRIMARY KEY,
    job_id          bigint NOT NULL,
    table_no        int NOT NULL,
    task_id         bigint,                 -- the batch that read it, if it got no further
    sqlstate        text NOT NULL,
    message         text NOT NULL,
    detail          text,
    row_data        jsonb NOT NULL
);
CREATE INDEX reject_table ON bulkload.reject (job_id, table_no, task_id);
COMMENT ON TABLE bulkload.reject IS 'Internal: see the view rejects';

-- A dump keeps finished jobs only, so that a restore starts no load.
DO $$
DECLARE
    relation regclass;
BEGIN
    FOREACH relation IN ARRAY '{bulkload.job, bulkload.job_table, bulkload.segment, bulkload.task,
                                bulkload.event, bulkload.reject}'::regclass[] LOOP
        PERFORM pg_extension_config_dump(relation,
            'WHERE job_id IN (SELECT job_id FROM bulkload.job WHERE state IN (''complete'', ''cancelled''))');
    END LOOP;
    FOREACH relation IN ARRAY '{bulkload.job_job_id_seq, bulkload.segment_segment_id_seq,
                                bulkload.task_task_id_seq, bulkload.event_event_id_seq,
                                bulkload.reject_reject_id_seq}'::regclass[] LOOP
        PERFORM pg_extension_config_dump(relation, '');
    END LOOP;
END $$;

-- Whoever writes these tables can have a job run as any role.  Privileges alone
-- would let pg_write_all_data do so.
CREATE FUNCTION bulkload.guard_catalog()
RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'bulkload_guard_catalog';
COMMENT ON FUNCTION bulkload.guard_catalog IS 'Internal: lets only superusers write our tables';

DO $$
DECLARE
    relation regclass;
BEGIN
    FOREACH relation IN ARRAY '{bulkload.job, bulkload.job_table, bulkload.segment, bulkload.task,
                                bulkload.snapshot, bulkload.work_table, bulkload.extent,
                                bulkload.stream, bulkload.event, bulkload.reject}'::regclass[] LOOP
        EXECUTE format('CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s
                        EXECUTE FUNCTION bulkload.guard_catalog()', relation);
        EXECUTE format('COMMENT ON TRIGGER guard ON %s IS %L', relation,
                       'Lets only superusers write this table');
    END LOOP;
END $$;

--
-- Functions
--

CREATE FUNCTION @extschema@.bulkload_start(
    source text,
    target text DEFAULT NULL,
    target_schema text DEFAULT NULL,
    exclude text DEFAULT NULL,
    mode text DEFAULT 'copy',
    workers int DEFAULT NULL,
    split text DEFAULT 'auto',
    split_columns text[] DEFAULT NULL,
    boundaries text[] DEFAULT NULL,
    partitions text[] DEFAULT NULL,
    segment_rows bigint DEFAULT NULL,
    filter text DEFAULT NULL,
    max_rows bigint DEFAULT NULL,
    key text[] DEFAULT NULL,
    merge_clauses text DEFAULT NULL,
    incremental boolean DEFAULT false,
    max_errors bigint DEFAULT 0,
    max_rate text DEFAULT NULL,
    transport text DEFAULT 'auto',
    compression text DEFAULT 'auto',
    snapshot text DEFAULT NULL,
    follow boolean DEFAULT false,
    publication text DEFAULT NULL,
    per_table jsonb DEFAULT NULL,
    restart boolean DEFAULT false)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_start
    IS 'Plan a load of foreign tables; it begins at commit';

CREATE PROCEDURE @extschema@.bulkload_wait(job_id bigint, timeout interval DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE @extschema@.bulkload_wait
    IS 'Commit, show a job''s progress, and raise its error if it fails';

CREATE PROCEDURE @extschema@.bulkload_finish(job_id bigint, timeout interval DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON PROCEDURE @extschema@.bulkload_finish
    IS 'Cut over: catch up with the source, set sequences, stop following';

CREATE FUNCTION @extschema@.bulkload_pause(job_id bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_pause IS 'Stop a job and free its workers';

CREATE FUNCTION @extschema@.bulkload_resume(job_id bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_resume IS 'Go on with a paused or failed job';

CREATE FUNCTION @extschema@.bulkload_cancel(job_id bigint)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_cancel IS 'End a job and remove all that it made';

CREATE FUNCTION @extschema@.bulkload_skip(job_id bigint, target regclass)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_skip
    IS 'Take one table out of a job, so that the rest can finish';

CREATE FUNCTION @extschema@.bulkload_alter(
    job_id bigint,
    workers int DEFAULT NULL,
    max_rate text DEFAULT NULL,
    max_errors bigint DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_alter IS 'Change a job''s limits, also while it runs';

CREATE FUNCTION @extschema@.bulkload_validate(job_id bigint)
RETURNS TABLE (segment_id bigint, predicate text, source_rows bigint)
LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_validate
    IS 'Count the source''s rows in each segment of a job';

CREATE FUNCTION @extschema@.bulkload_verify(job_id bigint)
RETURNS TABLE (target text, source_rows bigint, target_rows bigint, matches boolean, detail text)
LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_verify
    IS 'Compare the contents of a job''s targets with their sources';

CREATE FUNCTION @extschema@.bulkload_export(
    relation regclass,
    first_page bigint,
    end_page bigint,
    columns text[],
    forms text,
    compression text,
    max_rows bigint)
RETURNS bigint LANGUAGE c STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_export
    IS 'Internal: sends stored tuples to a target that loads from here';

CREATE FUNCTION @extschema@.bulkload_export_format()
RETURNS text LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.bulkload_export_format
    IS 'Internal: tells a target whether it can use our stored tuples';

CREATE FUNCTION bulkload.processes()
RETURNS TABLE (pid int, role text, job_id bigint, task_id bigint, activity text,
               task_rows bigint, task_bytes bigint, total_rows bigint, heartbeat_at timestamptz)
LANGUAGE c ROWS 8 AS 'MODULE_PATHNAME', 'bulkload_processes';
COMMENT ON FUNCTION bulkload.processes IS 'Internal: see the view workers';

CREATE FUNCTION bulkload.on_drop()
RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'bulkload_on_drop';
COMMENT ON FUNCTION bulkload.on_drop
    IS 'Internal: gives up loads whose source or target is dropped';

CREATE EVENT TRIGGER bulkload_on_drop ON sql_drop EXECUTE FUNCTION bulkload.on_drop();
COMMENT ON EVENT TRIGGER bulkload_on_drop IS 'Gives up loads whose source or target is dropped';

--
-- Views
--

-- Rows are for the job's owner alone.  Any error's detail may quote one, and so may
-- the message of a data exception or of a RAISE.
CREATE FUNCTION bulkload.public_message(message text, sqlstate text)
RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN left(sqlstate, 2) IN ('22', 'P0')
            THEN 'a row was refused with SQLSTATE ' || sqlstate || '; the job''s owner can see why'
            ELSE message END;
COMMENT ON FUNCTION bulkload.public_message IS 'Internal: an error''s message, unless it may quote a row';

CREATE FUNCTION bulkload.error_text(error jsonb, is_own boolean)
RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN is_own THEN (error ->> 'message') || coalesce(': ' || (error ->> 'detail'), '')
            ELSE bulkload.public_message(error ->> 'message', error ->> 'sqlstate') END;
COMMENT ON FUNCTION bulkload.error_text IS 'Internal: a stored error as the views show it';

CREATE VIEW bulkload.visible_job AS
SELECT *, pg_has_role(owner, 'USAGE') AS is_own FROM bulkload.job
WHERE pg_has_role(owner, 'USAGE') OR pg_has_role('pg_read_all_stats', 'USAGE');
COMMENT ON VIEW bulkload.visible_job IS 'Internal: the jobs that the current role may see';

CREATE VIEW bulkload.live_task AS
SELECT t.job_id, t.table_no, t.task_id, t.segment_id, t.kind, t.state, t.attempt, t.weight,
       t.first_page, t.end_page, t.bytes_read, t.rows_inserted, t.rows_updated, t.rows_deleted,
       t.error,
       CASE WHEN t.kind = 'read' THEN coalesce(t.rows_loaded, p.task_rows, 0) END AS rows_loaded,
       CASE WHEN t.state = 'complete' OR t.rows_loaded IS NOT NULL THEN t.weight
            ELSE least(coalesce(p.task_bytes, 0), t.weight * 9 / 10) END AS weight_done
FROM bulkload.task t
LEFT JOIN bulkload.processes() p ON p.task_id = t.task_id AND t.state = 'running';
COMMENT ON VIEW bulkload.live_task IS 'Internal: tasks with the counts of batches in flight';

CREATE VIEW bulkload.named_table AS
SELECT t.*,
       CASE WHEN named.source THEN t.source::regclass::text ELSE t.source_name END
           AS source_label,
       CASE WHEN named.target THEN t.target::regclass::text
            ELSE format('%I.%I', t.target_schema, t.target_name) END AS target_label
FROM bulkload.job_table t,
     -- An OID counts only while it still bears the name: it may come from a dump.
     LATERAL (SELECT (pg_identify_object('pg_class'::regclass, t.source, 0)).identity = t.source_name,
                     (pg_identify_object('pg_class'::regclass, t.target, 0)).identity =
                         format('%I.%I', t.target_schema, t.target_name)
             ) AS named (source, target);
COMMENT ON VIEW bulkload.named_table IS 'Internal: tables with their names as regclass shows them';

CREATE VIEW bulkload.jobs WITH (security_barrier) AS
SELECT j.job_id, j.state,
       CASE WHEN j.state NOT IN ('queued', 'complete', 'cancelled') THEN j.phase END AS phase,
       j.mode,
       '[' || rpad(repeat('#', floor(p.done * 20)::int), 20, '.') || ']' AS progress,
       trunc(p.done * 100, 1) AS percent,
       s.rows_loaded,
       (s.rows_loaded / nullif(extract(epoch FROM p.elapsed), 0))::bigint AS rows_per_sec,
       CASE WHEN j.state = 'running' AND p.done >= 0.001
            THEN date_trunc('second', p.elapsed * ((1 - p.done) / p.done)::float8) END AS eta,
       CASE WHEN EXISTS (SELECT FROM bulkload.job_table t
                         WHERE t.job_id = j.job_id AND t.transport = 'fdw')
            THEN 'per segment' ELSE 'snapshot' END AS consistency,
       j.started_at, j.finished_at,
       bulkload.error_text(j.error, j.is_own) AS error
FROM bulkload.visible_job j,
     -- A reject without a task was counted when it was read, and set aside later.
     LATERAL (SELECT coalesce(sum(t.rows_loaded), 0)::bigint -
                     (SELECT count(*) FROM bulkload.reject r
                      WHERE r.job_id = j.job_id AND r.task_id IS NULL) AS rows_loaded,
                     sum(t.weight_done) FILTER (WHERE t.kind = 'read') AS read,
                     sum(t.weight) FILTER (WHERE t.kind = 'read') AS total,
                     sum(t.weight_done) FILTER (WHERE t.kind <> 'read') AS built
              FROM bulkload.live_task t WHERE t.job_id = j.job_id) s,
     -- What follows the reading of a table weighs as much as the table, in smaller coin.
     LATERAL (SELECT CASE WHEN j.state = 'complete' OR j.phase = 'following' THEN 1
                          ELSE coalesce((0.8 * s.read + 0.19 * least(coalesce(s.built, 0), s.total))
                                        / nullif(s.total, 0), 0) END AS done,
                     j.earlier_time + coalesce(clock_timestamp() - j.resumed_at, '0') AS elapsed) p;
COMMENT ON VIEW bulkload.jobs IS 'A row per job, with live progress';

CREATE VIEW bulkload.tables WITH (security_barrier) AS
SELECT t.job_id, t.source_label AS source, t.target_label AS target,
       CASE WHEN t.step IN ('complete', 'skipped') THEN t.step
            WHEN j.state = 'cancelled' THEN 'cancelled'
            WHEN t.error IS NOT NULL THEN 'failed'
            WHEN j.state = 'running' AND s.started THEN 'running'
            ELSE 'pending' END AS state,
       t.step, t.protocol, t.transport, t.split, t.reason,
       CASE WHEN t.step = 'skipped' THEN 0 ELSE s.rows_loaded END AS rows_loaded,
       (SELECT count(*) FROM bulkload.reject r
        WHERE r.job_id = t.job_id AND r.table_no = t.table_no) AS rows_rejected,
       CASE WHEN j.mode IN ('copy', 'replace') AND t.step IN ('finishing', 'complete')
            THEN s.rows_loaded ELSE s.rows_inserted END AS rows_inserted,
       s.rows_updated, s.rows_deleted, s.bytes_read,
       bulkload.error_text(t.error, j.is_own) AS error
FROM bulkload.visible_job j
JOIN bulkload.named_table t USING (job_id),
     LATERAL (SELECT bool_or(k.attempt > 0) AS started,
                     coalesce(sum(k.rows_loaded), 0)::bigint -
                     (SELECT count(*) FROM bulkload.reject r
                      WHERE r.job_id = t.job_id AND r.table_no = t.table_no
                        AND r.task_id IS NULL) AS rows_loaded,
                     coalesce(sum(k.rows_inserted), 0)::bigint AS rows_inserted,
                     coalesce(sum(k.rows_updated), 0)::bigint AS rows_updated,
                     coalesce(sum(k.rows_deleted), 0)::bigint AS rows_deleted,
                     coalesce(sum(k.bytes_read), 0)::bigint AS bytes_read
              FROM bulkload.live_task k
              WHERE k.job_id = t.job_id AND k.table_no = t.table_no) s;
COMMENT ON VIEW bulkload.tables
    IS 'A row per table of each job: the plan, its reasons and the counts';

CREATE VIEW bulkload.segments WITH (security_barrier) AS
SELECT s.job_id, s.segment_id, t.source_label AS source, t.target_label AS target, s.predicate,
       CASE WHEN bool_or(k.state = 'failed') THEN 'failed'
            WHEN bool_and(k.state = 'complete') THEN 'complete'
            WHEN bool_or(k.state = 'running') THEN 'running'
            ELSE 'pending' END AS state,
       max(k.attempt) AS attempts,
       CASE WHEN bool_or(k.state = 'complete')
            THEN format('%s of %s batches', count(*) FILTER (WHERE k.state = 'complete'), count(*))
            END AS checkpoint,
       sum(k.rows_loaded)::bigint AS rows_loaded,
       min(bulkload.error_text(k.error, j.is_own)) AS error
FROM bulkload.visible_job j
JOIN bulkload.named_table t USING (job_id)
JOIN bulkload.live_task k USING (job_id, table_no)
JOIN bulkload.segment s ON s.segment_id = k.segment_id AND s.job_id = k.job_id
GROUP BY s.job_id, s.segment_id, t.source_label, t.target_label;
COMMENT ON VIEW bulkload.segments IS 'A row per range of a source table';

CREATE VIEW bulkload.workers WITH (security_barrier) AS
SELECT p.pid, p.role, p.job_id, t.target_label AS target, k.segment_id, p.activity,
       (SELECT a.query FROM pg_stat_get_activity(p.pid) a) AS query,
       p.total_rows AS rows_loaded, p.heartbeat_at
FROM bulkload.processes() p
LEFT JOIN bulkload.task k ON k.task_id = p.task_id
LEFT JOIN bulkload.named_table t ON t.job_id = k.job_id AND t.table_no = k.table_no;
COMMENT ON VIEW bulkload.workers IS 'A row per process that works on a job';

CREATE VIEW bulkload.events WITH (security_barrier) AS
SELECT e.event_id, e.job_id, e.at, e.kind,
       -- The detail of a failure ends with its SQLSTATE.
       CASE WHEN j.is_own THEN e.message
            ELSE bulkload.public_message(e.message, substring(e.detail FROM 'SQLSTATE (.{5})[.]$'))
            END AS message,
       CASE WHEN j.is_own OR e.kind NOT LIKE '%failed' THEN e.detail END AS detail
FROM bulkload.event e JOIN bulkload.visible_job j USING (job_id);
COMMENT ON VIEW bulkload.events IS 'What happened to each job, and what was done about it';

CREATE VIEW bulkload.rejects WITH (security_barrier) AS
SELECT r.job_id, t.target_label AS target, r.sqlstate, r.message, r.detail, r.row_data
FROM bulkload.reject r
JOIN bulkload.job j USING (job_id)
JOIN bulkload.named_table t USING (job_id, table_no)
WHERE pg_has_role(j.owner, 'USAGE');
COMMENT ON VIEW bulkload.rejects IS 'Rows that were set aside under max_errors, with the cause';

CREATE VIEW bulkload.streams WITH (security_barrier) AS
SELECT s.job_id, s.slot_name, s.applied_lsn,
       greatest(s.source_lsn - s.applied_lsn, 0)::bigint AS lag_bytes,
       CASE WHEN j.state = 'following' OR s.behind_since IS NOT NULL
            THEN greatest(clock_timestamp() - s.behind_since, '0') END AS lag,
       s.last_commit_at, s.last_operation
FROM bulkload.stream s JOIN bulkload.visible_job j USING (job_id)
WHERE j.state NOT IN ('complete', 'cancelled');
COMMENT ON VIEW bulkload.streams IS 'A row per job that follows its source: position and lag';

--
-- Privileges.  USAGE on the schema "bulkload" is the one gate, whatever ALTER
-- DEFAULT PRIVILEGES has granted or revoked above.
--

DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT DISTINCT format('REVOKE ALL ON %s %s FROM %s',
                               CASE o.type WHEN 'view' THEN 'table' ELSE o.type END, o.identity,
                               CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END)
        FROM pg_extension e
        JOIN pg_depend d ON d.refclassid = e.tableoid AND d.refobjid = e.oid AND d.deptype = 'e'
        JOIN (SELECT tableoid, oid, relacl FROM pg_class
              UNION ALL
              SELECT tableoid, oid, nspacl FROM pg_namespace
             ) AS member (classid, objid, acl) USING (classid, objid),
             aclexplode(member.acl) a,
             pg_identify_object(d.classid, d.objid, 0) o
        WHERE e.extname = 'bulkload' AND a.grantee <> a.grantor
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

GRANT SELECT ON bulkload.jobs, bulkload.tables, bulkload.segments, bulkload.workers,
    bulkload.events, bulkload.rejects, bulkload.streams TO PUBLIC;
GRANT EXECUTE ON ROUTINE @extschema@.bulkload_start, @extschema@.bulkload_wait,
    @extschema@.bulkload_finish, @extschema@.bulkload_pause, @extschema@.bulkload_resume,
    @extschema@.bulkload_cancel, @extschema@.bulkload_skip, @extschema@.bulkload_alter,
    @extschema@.bulkload_validate, @extschema@.bulkload_verify,
    bulkload.processes, bulkload.public_message, bulkload.error_text TO PUBLIC;
