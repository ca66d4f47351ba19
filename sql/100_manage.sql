-- Pausing, resuming, altering, skipping and cancelling a job.
CALL start_afresh();
CALL on_both('CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int)');
CALL on_source('INSERT INTO t SELECT generate_series(1, 100); INSERT INTO u VALUES (1)');
ALTER TABLE u ADD CHECK (id > 1);
CALL import();

-- A job that does not exist
CALL try('SELECT bulkload_pause(7)');
CALL try('SELECT bulkload_resume(NULL)');
CALL try('SELECT bulkload_alter(7, workers => 1)');

-- A job that is paused before it begins
SELECT bulkload_pause(bulkload_start('legacy.*', workers => 1));
SELECT bulkload_pause(1);
SELECT state, rows_loaded, started_at FROM bulkload.jobs;

-- A default, NULL and another spelling all repeat the call.
BEGIN;
SELECT bulkload_start('legacy.*', mode => NULL, split => ' Auto', follow => NULL, incremental => false);
ROLLBACK;

-- An argument that is left out stays as it is.
SELECT bulkload_alter(1, max_rate => '10MB');
SELECT bulkload_alter(1, workers => 2);
SELECT workers, max_rate, max_errors FROM bulkload.job;
CALL try('SELECT bulkload_alter(1, workers => 0)');
CALL try($$SELECT bulkload_alter(1, max_rate => 'fast')$$);
CALL try('SELECT bulkload_alter(1, max_errors => -1)');

-- Only its owner may change it, and not in a read-only or prepared transaction.
CREATE ROLE regress_bystander;
GRANT USAGE ON SCHEMA bulkload TO regress_bystander;
SET ROLE regress_bystander;
CALL try('SELECT bulkload_resume(1)');
CALL try('SELECT bulkload_cancel(1)');
CALL try('SELECT bulkload_alter(1, workers => 1)');
RESET ROLE;
DROP OWNED BY regress_bystander;
DROP ROLE regress_bystander;
BEGIN READ ONLY;
CALL try('SELECT bulkload_cancel(1)');
ROLLBACK;
BEGIN;
SELECT bulkload_resume(1);
PREPARE TRANSACTION 'resume';

-- Skipping the table that failed lets the rest finish.
SELECT bulkload_resume(1);
CALL await();
CALL try('SELECT bulkload_skip(1, NULL)');
CALL try($$SELECT bulkload_skip(1, 'pg_class')$$);
SELECT bulkload_skip(1, 'u');
CALL await();
SELECT target, state, rows_loaded FROM bulkload.tables ORDER BY 1;
SELECT kind FROM bulkload.events ORDER BY event_id;

-- A finished job
SELECT bulkload_resume(1);
CALL try('SELECT bulkload_pause(1)');
CALL try('SELECT bulkload_cancel(1)');
CALL try('SELECT bulkload_alter(1, workers => 1)');

-- A cancelled job gives up its target.
CALL load($$'legacy.u'$$);
SELECT bulkload_cancel(2);
SELECT bulkload_cancel(2);
CALL try('SELECT bulkload_resume(2)');
SELECT count(*) FROM bulkload.work_table;
CALL load($$'legacy.u', max_errors => 1$$);
SELECT job_id, state FROM bulkload.jobs ORDER BY 1;
