-- Bad input for append, upsert, delete and merge.
CALL start_afresh();
CALL on_both($$
    CREATE TABLE t (id int PRIMARY KEY, v text, j json);
    CREATE TABLE loose (id int, v text)$$);
CALL on_source($$
    INSERT INTO t VALUES (1, 'a'), (2, 'a');
    INSERT INTO loose SELECT i, 'v' FROM generate_series(1, 2000) i;
    INSERT INTO loose VALUES (1, 'again')$$);
CALL import();

-- No usable key.
CALL load($$'legacy.loose', mode => 'upsert'$$);
CALL load($$'legacy.loose', mode => 'upsert', target => 'missing'$$);
CALL load($$'legacy.loose', mode => 'delete'$$);
CALL load($$'legacy.t', mode => 'upsert', key => '{nope}'$$);
CALL load($$'legacy.t', mode => 'upsert', key => '{j}'$$);
CALL load($$'legacy.t', mode => 'append', key => '{id}'$$);
CREATE TABLE other_key (k serial PRIMARY KEY, id int, v text);
CALL load($$'legacy.loose', mode => 'upsert', target => 'other_key'$$);
CALL load($$'legacy.t', mode => 'delete', target => 'missing'$$);
CALL load($$'legacy.t', mode => 'append', incremental => true$$);

-- Malformed merge_clauses.
CALL load($$'legacy.t', mode => 'merge'$$);
CALL load($$'legacy.t', mode => 'upsert', merge_clauses => 'WHEN MATCHED THEN DELETE'$$);
CALL load($$'legacy.t', mode => 'merge', merge_clauses => ' '$$);
CALL load($$'legacy.t', mode => 'merge', merge_clauses => 'WHEN MATCHED DELETE'$$);
CALL load($$'legacy.t', mode => 'merge', merge_clauses => 'OR true WHEN MATCHED THEN DELETE'$$);
CALL load($$'legacy.t', mode => 'merge', merge_clauses => 'WHEN MATCHED THEN DELETE; DROP TABLE t'$$);
CALL load($$'legacy.t', mode => 'merge', merge_clauses => 'WHEN MATCHED THEN UPDATE SET v = s.nothing'$$);
CALL load($$'legacy.t', mode => 'merge', merge_clauses => 'WHEN MATCHED THEN UPDATE SET id = s.j'$$);

-- A repeated key, in different batches, stops every table before any row is applied.
CALL load($$'legacy.t, legacy.loose', mode => 'upsert', key => '{id}', segment_rows => 300,
          max_errors => 5$$);
SELECT (SELECT count(*) FROM t) AS t, (SELECT count(*) FROM loose) AS loose;
CALL on_source($$DELETE FROM loose WHERE v = 'again'$$);
SELECT bulkload_resume(last_job());
CALL await();
SELECT same_rows('t') AS t, same_rows('loose') AS loose;

-- So does one that only the conversion makes.
CREATE TABLE rounded (id numeric(4, -1) PRIMARY KEY, v text, j json);
CALL load($$'legacy.t', mode => 'upsert', target => 'rounded'$$);
SELECT bulkload_cancel(last_job());

-- MERGE takes a repeated key as long as it changes no row twice.
TRUNCATE loose;
CALL load($$'legacy.t', mode => 'merge', target => 'loose', key => '{v}', merge_clauses =>
    'WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.v)'$$);
TABLE loose ORDER BY id;
CALL load($$'legacy.t', mode => 'merge', target => 'loose', key => '{v}', merge_clauses =>
    'WHEN MATCHED THEN UPDATE SET id = 0'$$);
TABLE loose ORDER BY id;

-- The target is altered after its rows were staged, and after the job has applied others.
CALL start_afresh();
CALL on_both($$
    CREATE TABLE parent (id int PRIMARY KEY);
    CREATE TABLE child (a int, b int, id int REFERENCES parent)$$);
CALL on_source('INSERT INTO parent VALUES (1); INSERT INTO child VALUES (10, 20, 1)');
CALL import();
ALTER TABLE child ADD CHECK (a < 0);
CALL load($$'legacy.*', mode => 'append'$$);
ALTER TABLE child DROP a, ADD a int;
SELECT bulkload_resume(last_job());
CALL await();
SELECT a, b, (SELECT count(*) FROM parent) AS parents FROM child;
