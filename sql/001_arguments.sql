-- Bad calls are refused at once, and leave no job.
CALL start_afresh();
CALL on_both($$
    CREATE TABLE t (id int PRIMARY KEY, note text);
    CREATE TABLE u (id int);
$$);
CALL on_source($$INSERT INTO t VALUES (1, 'one'); CREATE TABLE gone (id int)$$);
CALL import();

-- Values
CALL load($$NULL$$);
CALL load($$'legacy.t', mode => 'sync'$$);
CALL load($$'legacy.t', split => 'rows'$$);
CALL load($$'legacy.t', transport => 'fast'$$);
CALL load($$'legacy.t', compression => 'gzip'$$);
CALL load($$'legacy.t', workers => 0$$);
CALL load($$'legacy.t', segment_rows => 0$$);
CALL load($$'legacy.t', max_rows => -1$$);
CALL load($$'legacy.t', max_errors => -1$$);
CALL load($$'legacy.t', max_rate => 'quick'$$);
CALL load($$'legacy.t', max_rate => '-1MB'$$);
CALL load($$'legacy.t', max_rate => '1 / sec'$$);
CALL load($$'legacy.t', snapshot => ''$$);
CALL load($$'legacy.t', filter => '*'$$);
CALL load($$'legacy.t', split_columns => '{}'$$);
CALL load($$'legacy.t', split_columns => '{id,NULL}'$$);

-- Arguments that do not go together
CALL load($$'legacy.t', key => '{id}'$$);
CALL load($$'legacy.t', incremental => true$$);
CALL load($$'legacy.t', split => 'pages', boundaries => '{1}'$$);
CALL load($$'legacy.t', transport => 'text', compression => 'lz4'$$);
CALL load($$'legacy.t, legacy.u', target => 't'$$);

-- Targets
CREATE VIEW v AS TABLE t;
CREATE TEMP TABLE temporary (LIKE t);
CREATE TABLE narrow (id int);
CREATE TYPE mood AS ENUM ();
CALL load($$'legacy.t', target => 'v'$$);
CALL load($$'legacy.t', target => 't_pkey'$$);
CALL load($$'legacy.t', target => 'mood'$$);
CALL load($$'legacy.t', target => 'legacy.t'$$);
CALL load($$'legacy.t', target => 'narrow'$$);
CALL load($$'legacy.t', target => 'pg_catalog.pg_class'$$);
CALL load($$'legacy.t', target => 'bulkload.job'$$);
CALL load($$'legacy.t', target_schema => 'pg_mine'$$);
CALL load($$'legacy.t', target => 'a.b.c'$$);
CALL load($$'legacy.t', target => ''$$);
CALL load($$'legacy.t', target_schema => ''$$);
CALL load($$'legacy.t', target => 'temporary'$$);
DROP TABLE temporary;
INSERT INTO u VALUES (1);
CALL load($$'legacy.u'$$);

-- Sources that have moved away from their foreign tables
CALL on_source('DROP TABLE gone');
CALL load($$'legacy.gone'$$);
CALL on_source('ALTER TABLE t RENAME note TO remark');
CALL load($$'legacy.t'$$);
CALL on_source('ALTER TABLE t RENAME remark TO note; ALTER TABLE t ALTER id TYPE date USING current_date');
ALTER FOREIGN TABLE legacy.t ALTER id TYPE timestamp(0);
CALL load($$'legacy.t'$$);
CALL on_source('ALTER TABLE t ALTER id TYPE int USING 1');
CALL import();
CALL on_both('ALTER TABLE t ADD added int');
CALL load($$'legacy.t'$$);
CALL import();

BEGIN READ ONLY;
SELECT bulkload_start('legacy.t');
ROLLBACK;
SELECT count(*) FROM bulkload.jobs;

-- A dry run shows the plan, and leaves nothing either.
BEGIN;
SELECT bulkload_start('legacy.t', mode => ' Copy ') IS NOT NULL AS planned;
SELECT source, target, state, protocol, transport FROM bulkload.tables;
SELECT source, state, attempts FROM bulkload.segments;
ROLLBACK;
SELECT (SELECT count(*) FROM bulkload.jobs) AS jobs, (SELECT count(*) FROM t) AS rows;

-- bulkload_wait()
CALL bulkload_wait(NULL);
CALL bulkload_wait(0);
BEGIN;
CALL bulkload_wait(bulkload_start('legacy.t'));
ROLLBACK;
SET client_min_messages = warning;
CALL bulkload_wait(bulkload_start('legacy.t'));
CALL bulkload_wait(last_job(), '0');
RESET client_min_messages;
SELECT state, phase, mode, progress, percent, rows_loaded, consistency, error FROM bulkload.jobs;
SELECT kind FROM bulkload.events ORDER BY event_id DESC LIMIT 1;
