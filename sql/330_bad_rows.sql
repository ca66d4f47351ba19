-- max_errors: every kind of bad row, in each protocol.
CALL start_afresh();
\set rejected 'SELECT target, sqlstate, row_data - ''wide'' AS row FROM bulkload.rejects WHERE job_id = last_job() ORDER BY 1, (row_data -> ''id'')::int'
\set counts 'SELECT target, protocol, rows_loaded, rows_inserted, rows_rejected FROM bulkload.tables WHERE job_id = last_job() ORDER BY 1'

CALL on_source($$
    CREATE TABLE t (id int, n text, u int, span int4range, ref int, wide text);
    INSERT INTO t SELECT i, i, i, int4range(i, i + 1), 1 FROM generate_series(1, 300) i;
    UPDATE t SET n = 'ten' WHERE id = 10;
    UPDATE t SET n = NULL WHERE id = 20;
    UPDATE t SET n = '-1' WHERE id = 30;
    UPDATE t SET u = 1 WHERE id = 40;
    UPDATE t SET span = '[1,2)' WHERE id = 50;
    UPDATE t SET ref = 2 WHERE id = 60;
    UPDATE t SET wide = (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 300) i) WHERE id = 70;
    UPDATE t SET id = 1000 WHERE id = 80$$);
CALL import();
CREATE TABLE known (id int PRIMARY KEY);
INSERT INTO known VALUES (1);
CREATE TABLE t (id int, n int NOT NULL CHECK (n > 0), u int, span int4range,
                ref int REFERENCES known, wide text) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF t (UNIQUE (u), EXCLUDE USING gist (span WITH &&))
    FOR VALUES FROM (1) TO (1000);
ALTER TABLE t ALTER wide SET STORAGE PLAIN;
CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.id = TG_ARGV[0]::int THEN
        RAISE 'vetoed' USING ERRCODE = 'U0001';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER early BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION veto(90);
CREATE TRIGGER late AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION veto(100);

CALL load($$'legacy.t', max_errors => 8$$);
:counts;
:rejected;
SELECT count(*) FROM t;

TRUNCATE t;
CALL load($$'legacy.t', mode => 'append', max_errors => 10$$);
:counts;
:rejected;

ALTER TABLE t ENABLE ALWAYS TRIGGER early, ENABLE REPLICA TRIGGER late;
CALL load($$'legacy.t', mode => 'replace', max_errors => 10$$);
:counts;
:rejected;

-- By default, the first bad row fails the table and is named.
CALL load($$'legacy.t', mode => 'replace', filter => 'id = 10'$$);
CALL load($$'legacy.t', mode => 'replace', filter => 'id BETWEEN 81 AND 200', restart => true$$);
TRUNCATE t;
CALL load($$'legacy.t', mode => 'append', filter => 'id BETWEEN 51 AND 69', restart => true$$);
SELECT count(*) FROM t;

-- One too many fails it too; with a higher limit, each is still set aside once.
CALL load($$'legacy.t', mode => 'append', filter => 'id < 35', max_errors => 2, restart => true$$);
SELECT bulkload_alter(last_job(), max_errors => 3), bulkload_resume(last_job());
CALL await();
:rejected;

-- Rows that an index cannot take.
CREATE TABLE indexed (LIKE legacy.t);
CREATE INDEX ON indexed (wide);
CREATE UNIQUE INDEX ON indexed ((u + 0 / (id - 5)));
CALL load($$'legacy.t', target => 'indexed', max_errors => 3$$);
SELECT sqlstate, row_data -> 'id' AS id FROM bulkload.rejects WHERE job_id = last_job() ORDER BY 2;
SET enable_seqscan = off;
SELECT count(*) FROM indexed WHERE wide IS NULL;
RESET enable_seqscan;

-- Rows that refer to a bad row go with it; those that need only each other stay.
CALL start_afresh();
CALL on_source($$
    CREATE TABLE dept (id int, boss int);
    CREATE TABLE emp (id int, dept int, mate int, seat int);
    CREATE TABLE badge (id int, emp int);
    INSERT INTO dept SELECT i, i FROM generate_series(1, 20) i;
    INSERT INTO emp SELECT i, i, 21 - i, CASE i WHEN 3 THEN -3 ELSE i END FROM generate_series(1, 20) i;
    INSERT INTO emp VALUES (21, 1, 1, 1), (22, 99, 1, 22);
    INSERT INTO badge VALUES (1, 1), (2, 18)$$);
CALL import();
CREATE TABLE dept (id int PRIMARY KEY, boss int);
CREATE TABLE emp (id int PRIMARY KEY, dept int REFERENCES dept, mate int REFERENCES emp INITIALLY DEFERRED,
                  seat int CHECK (seat > 0) UNIQUE DEFERRABLE);
ALTER TABLE dept ADD FOREIGN KEY (boss) REFERENCES emp;
CREATE TABLE badge (id int PRIMARY KEY, emp int REFERENCES emp);
CALL load($$'legacy.*', max_errors => 4$$);
:rejected;
TRUNCATE dept, emp, badge;

CREATE TABLE statements (inserted bigint);
CREATE FUNCTION count_rows() RETURNS trigger LANGUAGE plpgsql
AS $$BEGIN INSERT INTO statements SELECT count(*) FROM added; RETURN NULL; END$$;
CREATE TRIGGER count_rows AFTER INSERT ON emp REFERENCING NEW TABLE added EXECUTE FUNCTION count_rows();
CALL load($$'legacy.*', mode => 'append'$$);
CALL load($$'legacy.*', mode => 'append', max_errors => 3, restart => true$$);
CALL load($$'legacy.*', mode => 'append', max_errors => 4, restart => true$$);
:rejected;
:counts;
TABLE statements;

-- Over many pages, with parents after their children: exactly the rows below a bad one go.
CALL on_source($$
    CREATE TABLE tree (id int, up int);
    INSERT INTO tree SELECT i, nullif(i / 2, 0) FROM generate_series(2000, 1, -1) i$$);
CALL import();
CREATE TABLE tree (id int PRIMARY KEY CHECK (id NOT IN (100, 777, 1999)), up int REFERENCES tree);
CALL load($$'legacy.tree', mode => 'upsert', max_errors => 99$$);
WITH RECURSIVE below (id) AS (
    VALUES (100), (777), (1999) UNION SELECT t.id FROM legacy.tree t JOIN below b ON t.up = b.id)
SELECT count(*) AS below, count(r) AS rejected, (SELECT count(*) FROM tree) AS loaded
FROM below FULL JOIN (SELECT * FROM bulkload.rejects WHERE job_id = last_job()) r
    ON id = (row_data -> 'id')::int;

-- A row that is still referred to cannot be deleted.
CREATE TABLE keeper (badge int REFERENCES badge);
INSERT INTO keeper VALUES (1);
CALL load($$'legacy.badge', mode => 'delete', max_errors => 1$$);
:rejected;

-- No row is blamed for an error that comes without rows.
CREATE FUNCTION closed() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'closed'; END$$;
CREATE TRIGGER closed AFTER DELETE ON badge EXECUTE FUNCTION closed();
CALL load($$'legacy.badge', mode => 'delete', filter => 'id = 2', max_errors => 9$$);

-- An error inside a wrapper cannot be set aside.
CALL on_source($$CREATE TABLE words AS SELECT 'one' AS n$$);
CREATE FOREIGN TABLE legacy.words (n int) SERVER old OPTIONS (schema_name 'public');
CALL load($$'legacy.words', transport => 'fdw', max_errors => 9$$);

-- A limit from per_table prevails, until the table has failed and bulkload_alter() raises it.
CREATE TABLE numbers (n int);
ALTER FOREIGN TABLE legacy.words ALTER n TYPE text;
CALL load($$'legacy.words', target => 'numbers', max_errors => 9, per_table => '{"words": {"max_errors": 0}}'$$);
SELECT bulkload_alter(last_job(), max_errors => 5), bulkload_resume(last_job());
CALL await();

-- That row makes a difference, whichever side converts it.
SELECT * FROM bulkload_verify(last_job());
CALL load($$'legacy.words', target => 'numbers', mode => 'replace', max_errors => 9, transport => 'fdw'$$);
SELECT * FROM bulkload_verify(last_job());
