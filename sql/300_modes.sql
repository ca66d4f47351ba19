-- append, upsert, delete and merge: results, exact counts, and the shapes of tables.
CALL start_afresh();
\set counts 'SELECT target, rows_inserted, rows_updated, rows_deleted FROM bulkload.tables WHERE job_id = last_job() ORDER BY 1'

CALL on_source($$
    CREATE TABLE t (id int PRIMARY KEY, v text, j json, p point);
    INSERT INTO t SELECT i, nullif(i % 3, 0), '{"a": 1}', point(i, i) FROM generate_series(1, 10) i$$);
CALL import();

-- A missing target is created by append and upsert.
CALL load($$'legacy.t', mode => 'append', target => 'appended'$$);
:counts;
CALL load($$'legacy.t', mode => 'upsert'$$);
:counts;

-- Unchanged rows are neither written nor locked, also where columns have no equality.
CALL on_source($$
    UPDATE t SET v = NULL WHERE id = 1; UPDATE t SET v = 'x' WHERE id = 3;
    UPDATE t SET j = '{"a":1}' WHERE id = 4; UPDATE t SET p = '0,0' WHERE id = 5;
    INSERT INTO t VALUES (11)$$);
CREATE TEMP TABLE versions AS SELECT id, xmin AS old_xmin, xmax AS old_xmax FROM t;
CALL load($$'legacy.t', mode => 'upsert'$$);
:counts;
SELECT same_rows('t'), array_agg(id ORDER BY id) AS untouched
FROM t JOIN versions USING (id) WHERE t.xmin = old_xmin AND t.xmax = old_xmax;

CALL load($$'legacy.t', mode => 'delete', filter => 'id > 8'$$);
:counts;
CALL load($$'legacy.t', mode => 'merge', merge_clauses =>
    'WHEN MATCHED AND s.id < 3 THEN DELETE
     WHEN MATCHED AND t.v IS NULL THEN UPDATE SET v = ''was null''
     WHEN NOT MATCHED AND s.id < 11 THEN INSERT (id, v) VALUES (s.id, ''new'') -- a comment'$$);
:counts;
SELECT id, v FROM t ORDER BY id;

-- The call keeps no lock on the target, since a job may have thousands.
BEGIN;
SELECT FROM bulkload_start('legacy.t', mode => 'upsert');
SELECT mode FROM pg_locks WHERE relation = 't'::regclass AND mode <> 'AccessShareLock';
ROLLBACK;

-- Defaults, identity, generated columns and routing; keys of all sorts.
CALL start_afresh();
CALL on_both($$
    CREATE TABLE key_only (a int, b text, PRIMARY KEY (a, b));
    CREATE TABLE spelled (k numeric PRIMARY KEY, v int);
    CREATE TABLE computed (v int, k int GENERATED ALWAYS AS (v / 10) STORED PRIMARY KEY);
    CREATE TABLE null_key (k int UNIQUE, v int);
    CREATE TABLE one_null (k int, l int, v int, UNIQUE NULLS NOT DISTINCT (k, l));
    CREATE TABLE parent (id int PRIMARY KEY, v text);
    CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);
    INSERT INTO key_only VALUES (1, 'a');
    INSERT INTO spelled VALUES (1.0, 1);
    INSERT INTO computed VALUES (10);
    INSERT INTO null_key VALUES (NULL, 1), (NULL, 1);
    INSERT INTO one_null VALUES (NULL, 1, 1), (1, NULL, 1);
    INSERT INTO child VALUES (1, 'child')$$);
CALL on_source($$
    CREATE TABLE shaped (id int, region text, v int);
    INSERT INTO shaped VALUES (1, 'south', 1), (2, 'north', 2);
    INSERT INTO key_only VALUES (1, 'b');
    UPDATE spelled SET k = 1.00;
    UPDATE computed SET v = 11; INSERT INTO computed VALUES (20);
    UPDATE one_null SET v = 2 WHERE l = 1; INSERT INTO one_null VALUES (NULL, NULL, 3);
    INSERT INTO parent VALUES (1, 'parent')$$);
CREATE TABLE shaped (id int GENERATED ALWAYS AS IDENTITY, region text, v bigint,
                     note text DEFAULT 'default', twice bigint GENERATED ALWAYS AS (v * 2) STORED)
    PARTITION BY LIST (region);
CREATE TABLE north PARTITION OF shaped FOR VALUES IN ('north');
CREATE TABLE south PARTITION OF shaped FOR VALUES IN ('south');
INSERT INTO shaped (region, v, note) VALUES ('north', 0, 'kept');
CALL import();
CALL load($$'legacy.*', mode => 'upsert', per_table => '{"legacy.shaped": {"key": ["id"]},
    "legacy.null_key": {"key": ["k"]}, "legacy.one_null": {"key": ["l", "k"]}}'$$);
:counts;
SELECT tableoid::regclass, * FROM shaped ORDER BY id;
SELECT name, same_rows(name) FROM unnest('{key_only, spelled, computed, one_null, parent}'::text[]) name;
