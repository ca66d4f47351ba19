-- Splitting by partitions, loading some of them, and doing so with few rights.
CALL start_afresh();
CALL on_source($$
    CREATE SCHEMA other;
    CREATE TABLE p (id int, region text, secret text) PARTITION BY LIST (region);
    CREATE TABLE east PARTITION OF p FOR VALUES IN ('east');
    CREATE TABLE other.east PARTITION OF p FOR VALUES IN ('far east');
    CREATE TABLE west PARTITION OF p FOR VALUES IN ('west') PARTITION BY HASH (id);
    CREATE TABLE west_0 PARTITION OF west FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE west_1 PARTITION OF west FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE "The Rest" PARTITION OF p DEFAULT;
    INSERT INTO p SELECT i, ('{east,far east,west,west,north}'::text[])[i % 6]
    FROM generate_series(1, 1200) i;
    CREATE TABLE childless (id int) PARTITION BY RANGE (id);
    CREATE TABLE parent AS SELECT 1 AS id, 2 AS secret;
    CREATE TABLE child () INHERITS (parent);
    INSERT INTO child VALUES (3, 4);
    CREATE TABLE plain AS SELECT 1 AS id
$$);
CALL import();
ALTER FOREIGN TABLE legacy.p DROP secret;
ALTER FOREIGN TABLE legacy.parent DROP secret;
CREATE TABLE p (id int, region text);
CREATE VIEW last_segments AS
SELECT regexp_replace(predicate, '{.*}', '{OIDS}') AS predicate, rows_loaded
FROM bulkload.segments WHERE job_id = last_job() ORDER BY segment_id;

CALL load($$'legacy.p', split => 'partitions'$$);
TABLE last_segments;
SELECT same_rows('(SELECT id, region FROM p)');
CALL load($$'legacy.p', split => 'subpartitions', mode => 'replace'$$);
TABLE last_segments;

-- A partition that is named twice over is loaded once.
CALL load($$'legacy.p', partitions => '{west,WEST_0,other.east,The Rest}', mode => 'replace'$$);
SELECT region, count(*) FROM p GROUP BY 1 ORDER BY 1;
CALL load($$'legacy.p', partitions => '{public.east,west}', split_columns => '{id}',
            segment_rows => 200, mode => 'replace'$$);
SELECT region, count(*) FROM p GROUP BY 1 ORDER BY 1;
CALL load($$'legacy.childless', split => 'partitions'$$);
SELECT count(*) FROM childless;

CALL load($$'legacy.p', partitions => '{south}', mode => 'replace'$$);
CALL load($$'legacy.p', partitions => '{other.west}', mode => 'replace'$$);
CALL load($$'legacy.p', partitions => '{east}', mode => 'replace'$$);
CALL load($$'legacy.plain', partitions => '{east}'$$);
CALL load($$'legacy.plain', split => 'partitions'$$);

-- Through postgres_fdw, a parent always comes with its children's rows.
CREATE SCHEMA family CREATE TABLE parent (id int) CREATE TABLE child (secret int) INHERITS (parent);
CALL load($$'legacy.parent, legacy.child', target_schema => 'family', transport => 'fdw'$$);

-- A grant on the root alone.  Hash partitions cannot be pruned, so they share their page ranges.
CREATE ROLE regress_partition_reader LOGIN;
ALTER USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (SET user 'regress_partition_reader');
CALL on_source('GRANT SELECT ON p TO regress_partition_reader');
CALL load($$'legacy.p', mode => 'replace', segment_rows => 250$$);
TABLE last_segments;
SELECT same_rows('(SELECT id, region FROM p)');
CALL load($$'legacy.p', split => 'subpartitions', partitions => '{west}', mode => 'replace'$$);
TABLE last_segments;

-- Grants on columns.
CALL on_source('REVOKE SELECT ON p FROM regress_partition_reader;
                GRANT SELECT (id, region) ON p TO regress_partition_reader;
                GRANT SELECT (id) ON parent TO regress_partition_reader');
CALL load($$'legacy.p', mode => 'replace'$$);
SELECT same_rows('(SELECT id, region FROM p)');
CALL load($$'legacy.p', split => 'subpartitions', mode => 'replace'$$);
TABLE last_segments;
CALL load($$'legacy.p', partitions => '{The Rest,west_1,west_0}', split_columns => '{id}',
            boundaries => '{600}', mode => 'replace'$$);
SELECT region, count(*) FROM p GROUP BY 1 ORDER BY 1;
CALL load($$'legacy.parent'$$);
SELECT same_rows('(SELECT id FROM parent)');

CALL load($$'legacy.p', split => 'pages', mode => 'replace'$$);
CALL load($$'legacy.parent', split => 'partitions', mode => 'replace'$$);
CALL load($$'legacy.plain'$$);

CALL on_source('DROP OWNED BY regress_partition_reader');
DROP ROLE regress_partition_reader;
