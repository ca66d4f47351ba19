-- upsert passes over a row only if the target has just that row, and visibly.
CALL start_afresh();
\set counts 'SELECT rows_inserted, rows_updated, same_rows(\'t\') FROM bulkload.tables WHERE job_id = last_job()'

CALL on_source($$
    CREATE TABLE t (id int PRIMARY KEY, v text);
    INSERT INTO t SELECT i, repeat(md5(i::text), CASE WHEN i % 100 = 0 THEN 9000 ELSE 1 END)
    FROM generate_series(1, 1000) i$$);
CALL import();
CREATE TABLE t (dropped int, id int PRIMARY KEY, v text) WITH (autovacuum_enabled = off);
ALTER TABLE t DROP dropped;
INSERT INTO t TABLE legacy.t;
CALL load($$'legacy.t', mode => 'upsert'$$);
:counts;

-- The dead versions equal the source's rows, and lie where these are looked for first.
DELETE FROM t WHERE id % 10 = 3;
UPDATE t SET v = NULL WHERE id % 10 = 6;
UPDATE t SET v = v || '.' WHERE id % 100 = 0;
CALL load($$'legacy.t', mode => 'upsert'$$);
:counts;

-- Another order.
TRUNCATE t;
INSERT INTO t SELECT id, CASE WHEN id > 5 THEN v END FROM legacy.t ORDER BY v;
CALL load($$'legacy.t', mode => 'upsert'$$);
:counts;

-- The parent's row is unchanged, but a child has its key too.
CREATE TABLE child () INHERITS (t);
INSERT INTO child VALUES (1, 'stale');
CALL load($$'legacy.t', mode => 'upsert'$$);
SELECT v FROM child;
