-- bulkload_verify() and bulkload_skip()
CALL start_afresh();
CALL on_both($$
    CREATE TABLE numbered (id bigint PRIMARY KEY, v text);
    CREATE TABLE named (name text, n int, v float8, PRIMARY KEY (name, n));
    CREATE TABLE keyless (v text);
$$);
CALL on_source($$
    INSERT INTO numbered SELECT i, 'v' || i FROM generate_series(1, 10000) i;
    INSERT INTO named SELECT 'n' || i, i, i / 3.0 FROM generate_series(1, 100) i;
    INSERT INTO keyless VALUES ('a'), ('a'), ('b'), (''), (NULL);
    CREATE TABLE converted (id int, price numeric, at timestamptz, doc json);
    INSERT INTO converted VALUES (1, 1.005, '2020-01-01 23:30Z', '{"b":1,  "a":2}');
$$);
CREATE TABLE converted (doc jsonb, id bigint PRIMARY KEY, price numeric(5, 2), at date, extra serial);
CALL import();
CALL load($$'legacy.*'$$);
CREATE VIEW verdict AS SELECT * FROM bulkload_verify(last_job()) ORDER BY target;

-- The session's formats make no difference.
SET DateStyle = 'German';
SET TimeZone = 'Asia/Tokyo';
SET extra_float_digits = -5;
TABLE verdict;
RESET ALL;

-- Changes that keep the counts
UPDATE numbered SET v = 'other' WHERE id = 5000;
UPDATE named SET v = v + 1e-14 WHERE n = 1;
UPDATE keyless SET v = NULL WHERE v = '';
UPDATE converted SET extra = 0;
TABLE verdict;

-- Missing, extra and many rows, and the ends of the key's type
CALL load($$'legacy.*', mode => 'replace'$$);
INSERT INTO numbered VALUES (-9223372036854775808, ''), (9223372036854775807, '');
CALL on_source('DELETE FROM named WHERE n = 7');
INSERT INTO keyless VALUES (repeat('long', 100));
TABLE verdict;
DELETE FROM numbered WHERE id NOT BETWEEN 100 AND 10000;
SELECT * FROM verdict WHERE target = 'numbered';

-- Only what the job read is compared.
CALL load($$'legacy.numbered', mode => 'replace', filter => 'id % 2 = 0'$$);
TABLE verdict;
CALL load($$'legacy.named', mode => 'replace', transport => 'fdw'$$);
TABLE verdict;
DROP TABLE named;
TABLE verdict;
DROP FOREIGN TABLE legacy.named;
TABLE verdict;

-- Tables are found by name, as they have to be after a restore.
CREATE TABLE named (name text, n int, v float8, PRIMARY KEY (name, n));
CALL import();
SELECT target, source_rows, target_rows, matches FROM verdict;
ALTER FOREIGN TABLE legacy.named OPTIONS (SET table_name 'keyless');
TABLE verdict;
DROP TABLE named;
SELECT * FROM bulkload_verify(0);

-- One table's failure does not stop the reading of the others.
TRUNCATE numbered, keyless, converted;
ALTER TABLE keyless ADD UNIQUE (v);
ALTER TABLE converted ADD CHECK (id > 1);
CALL import();
CALL load($$'legacy.*', workers => 1$$);
SELECT target, state, rows_loaded FROM bulkload.tables WHERE job_id = last_job() ORDER BY 1;
SELECT target, target_rows, matches FROM verdict;
CALL try($$SELECT bulkload_skip(last_job(), 'verdict')$$);
SELECT bulkload_skip(last_job(), 'keyless');
SELECT state FROM bulkload.jobs WHERE job_id = last_job();
SELECT bulkload_skip(last_job(), 'converted');
CALL await();
SELECT target, state, rows_loaded FROM bulkload.tables WHERE job_id = last_job() ORDER BY 1;
TABLE verdict;
