-- A target keeps its identity and all that it says about storing its rows.
CALL start_afresh();
CREATE EXTENSION amcheck;
SET allow_in_place_tablespaces = on;
CREATE TABLESPACE regress_elsewhere LOCATION '';
CALL on_both($$
    CREATE TABLE t (id int, word text, tags int[], spot point, span int4range,
                    packed text, loose text, inline text);
$$);
CALL on_source($$
    INSERT INTO t SELECT i, 'w' || i, ARRAY[i % 10, i], point(i, i), int4range(i, i + 1)
    FROM generate_series(1, 2000) i;
    UPDATE t SET packed = repeat('p', 9000), loose = repeat('l', 9000), inline = repeat('i', 3000)
    WHERE id = 7;
$$);
CALL import();
-- lz4, if the server was built with it.
SELECT enumvals[cardinality(enumvals)] AS method FROM pg_settings WHERE name = 'default_toast_compression' \gset
ALTER TABLE t SET TABLESPACE regress_elsewhere, SET (fillfactor = 50, toast.autovacuum_enabled = off),
    ALTER packed SET COMPRESSION :method, ALTER loose SET STORAGE EXTERNAL, ALTER inline SET STORAGE PLAIN,
    ADD PRIMARY KEY (id) INCLUDE (word) WITH (fillfactor = 20),
    ADD EXCLUDE USING gist (span WITH &&);
CREATE UNIQUE INDEX t_expression ON t (upper(word) COLLATE "C" text_pattern_ops DESC) NULLS NOT DISTINCT
    TABLESPACE regress_elsewhere WHERE id > 5;
CREATE INDEX t_hash ON t USING hash (word);
CREATE INDEX t_gin ON t USING gin (tags) WITH (fastupdate = off);
CREATE INDEX t_spgist ON t USING spgist (spot);
CREATE INDEX t_brin ON t USING brin ((id * 2) int4_minmax_multi_ops (values_per_range = 8));
CREATE INDEX t_whole_row ON t ((t IS NULL));
ALTER TABLE t CLUSTER ON t_pkey, REPLICA IDENTITY USING INDEX t_pkey;
CREATE VIEW v AS SELECT id FROM t;
CREATE MATERIALIZED VIEW stale AS SELECT count(*) FROM v;
CREATE MATERIALIZED VIEW empty AS TABLE stale WITH NO DATA;
CREATE MATERIALIZED VIEW unrelated AS SELECT 1;

CREATE VIEW definition AS
SELECT c.oid, c.relname, c.reltablespace, c.reloptions, toast.reloptions AS toast_options,
       toast.reltablespace AS toast_space, toast.relname AS toast_name,
       indisvalid, indisclustered, indisreplident, pg_get_indexdef(c.oid)
FROM pg_class c LEFT JOIN pg_class toast ON toast.oid = c.reltoastrelid
LEFT JOIN pg_index ON indexrelid = c.oid
WHERE 't'::regclass IN (c.oid, indrelid);
CREATE TABLE before AS TABLE definition;

CALL load($$'legacy.t'$$);
CALL load($$'legacy.t', mode => 'replace', segment_rows => 500$$);
SELECT detail FROM bulkload.events WHERE job_id = last_job() AND kind = 'job_complete';
TABLE before EXCEPT TABLE definition;
SELECT same_rows('t'), (SELECT count(*) FROM v);
SELECT pg_column_compression(packed) = :'method' AS packed, pg_column_compression(loose) AS loose,
       pg_column_size(inline) >= 3000 AS inline
FROM t WHERE id = 7;
CREATE TABLE dense AS TABLE t;
SELECT relpages > 1.8 * (SELECT max((ctid::text::point)[0]) FROM dense) AS half_full,
       reltuples, relallvisible = relpages AS all_visible,
       EXISTS (SELECT FROM pg_stats WHERE tablename = 't') AS analyzed
FROM pg_class WHERE oid = 't'::regclass;

SELECT count(bt_index_parent_check(index, true)) FROM unnest('{t_pkey,t_expression,t_whole_row}'::regclass[]) index;
SET enable_seqscan = off;
SELECT (SELECT id FROM t WHERE word = 'w77') AS hash,
       (SELECT count(*) FROM t WHERE tags @> '{3}') AS gin,
       (SELECT id FROM t WHERE spot ~= '(77,77)') AS spgist,
       (SELECT id FROM t WHERE span @> 77) AS gist,
       (SELECT id FROM t WHERE id * 2 = 154) AS brin;
RESET enable_seqscan;
INSERT INTO t (id, span) VALUES (0, '[5,6)');
UPDATE t SET loose = loose || '!' WHERE id = 7;
VACUUM FULL t;
SELECT length(loose) FROM t WHERE id = 7;

-- Each partition has its own.
CREATE TABLE tree (LIKE t, PRIMARY KEY (id)) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF tree FOR VALUES FROM (1) TO (1000) TABLESPACE regress_elsewhere;
CREATE TABLE high (gone int, inline text, loose text, packed text, span int4range, spot point,
                   tags int[], word text, id int NOT NULL);
ALTER TABLE high DROP gone;
ALTER TABLE tree ATTACH PARTITION high DEFAULT;
ALTER TABLE low ALTER packed SET COMPRESSION :method;
CALL load($$'legacy.t', target => 'tree'$$);
SELECT tableoid::regclass, count(*), bool_or(pg_column_compression(packed) = :'method') AS packed FROM tree GROUP BY 1 ORDER BY 2;
SELECT matches FROM bulkload_verify(last_job());

-- A partition as the target takes only its own rows.
CALL load($$'legacy.t', target => 'high', mode => 'replace', filter => 'id >= 999'$$);
SELECT bulkload_cancel(last_job());

-- Inheritance: each table gets its own rows, however the call names them.
CALL on_both('CREATE TABLE animal (id int); CREATE TABLE dog (name text) INHERITS (animal)');
CALL on_source($$INSERT INTO animal VALUES (1); INSERT INTO dog VALUES (2, 'Rex')$$);
CALL import();
SET quote_all_identifiers = on;
CALL load($$'legacy.animal, legacy.dog'$$);
SELECT target, matches FROM bulkload_verify(last_job()) ORDER BY 1;
RESET quote_all_identifiers;
CALL load($$'legacy.animal', mode => 'replace'$$);
CALL load($$'legacy.animal, legacy.dog', exclude => 'dog', mode => 'replace'$$);
SELECT tableoid::regclass, id FROM animal ORDER BY id;
CALL load($$'legacy.animal', target => 'flat'$$);
SELECT id FROM flat ORDER BY id;

CALL start_afresh();
DROP TABLESPACE regress_elsewhere;
