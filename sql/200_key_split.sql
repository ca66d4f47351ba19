-- Key ranges, with given and with sampled boundaries.
CALL start_afresh();
CALL on_both($$
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
    CREATE TYPE pair AS (x int, y text);
    CREATE DOMAIN code AS varchar(10) COLLATE "C";
    CREATE TABLE t (id int PRIMARY KEY, a int, b int NOT NULL, skewed bigint, word text, ci citext,
                    mood mood, code code, pair pair, day date, doc json)
$$);
CALL on_source($$
    INSERT INTO t
    SELECT i, nullif(i % 50, 0), i % 7, (i::numeric ^ 5)::bigint, md5(i::text),
           CASE WHEN i % 2 = 0 THEN upper(md5(i::text)) ELSE md5(i::text) END,
           (enum_range(NULL::mood))[i % 4], left(md5(i::text), 4),
           CASE WHEN i % 10 > 0 THEN ROW(nullif(i % 3, 0), nullif(i % 2, 0))::pair END,
           date '2020-01-01' + i % 365
    FROM generate_series(1, 1000) i;
    CREATE INDEX ON t (a, b);
    CREATE INDEX ON t (word);
    CREATE INDEX ON t (ci);
    CREATE INDEX ON t (mood);
    CREATE INDEX ON t (code);
    CREATE TABLE keyless AS SELECT 1 AS n
$$);
CALL import();

-- A dry run.
CREATE FUNCTION ranges(arguments text, OUT predicate text, OUT source_rows bigint)
RETURNS SETOF record LANGUAGE plpgsql AS $$
DECLARE
    job bigint;
BEGIN
    EXECUTE format('SELECT bulkload_start(%L, %s)', 'legacy.t', arguments) INTO job;
    RETURN QUERY SELECT v.predicate, v.source_rows FROM bulkload_validate(job) v;
    RAISE SQLSTATE 'UNDO0';
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
END $$;

-- Given boundaries; an empty range is not an error, and NULLs go with the last.
SELECT * FROM ranges($$boundaries => '{-5,100,900}'$$);
SELECT * FROM ranges($$split_columns => '{a,b}', boundaries => '{{10,3},{10,5},{20,0}}'$$);
SELECT * FROM ranges($$split_columns => '{mood}', boundaries => '{ok,happy}'$$);
SELECT * FROM ranges($$split_columns => '{ci,id}', boundaries => '{{a,0},{B,0}}'$$);
SELECT * FROM ranges($$split_columns => '{code}', boundaries => '{8}'$$);
SELECT * FROM ranges($$split_columns => '{pair}', boundaries => '{"(2,)"}'$$);
SET DateStyle = 'SQL, DMY';
SELECT * FROM ranges($$split_columns => '{day}', boundaries => '{01/02/2020,infinity}'$$);
RESET DateStyle;

-- Sampled boundaries hold equal rows, however the values lie.
SELECT columns, count(*), min(source_rows), max(source_rows), sum(source_rows)
FROM unnest('{id,skewed,word,ci,code,"b,ci"}'::text[]) AS columns,
     ranges(format($$split_columns => '{%s}', segment_rows => 250$$, columns))
GROUP BY 1 ORDER BY 1;

-- The source's index finds a range's rows.
SELECT columns, bool_and(plan LIKE '%Index Cond%') AS uses_index
FROM unnest('{id,"a,b",word,ci,mood,code}'::text[]) AS columns,
     ranges(format($$split_columns => '{%s}', segment_rows => 250$$, columns)),
     dblink(source_address(), 'SET search_path = pg_catalog; SET enable_seqscan = off;
            EXPLAIN (FORMAT JSON) SELECT * FROM public.t WHERE ' || predicate) AS e (plan text)
WHERE predicate NOT LIKE '% OR %'
GROUP BY 1 ORDER BY 1;

CALL load($$'legacy.t', split_columns => '{mood,ci,a,pair,code,day,word,skewed,b,id}',
            segment_rows => 100, workers => 2$$);
SELECT same_rows('t');
SELECT split, substring(reason FROM 'key: .*') FROM bulkload.tables;
SELECT count(*), bool_and(v.source_rows = s.rows_loaded)
FROM bulkload_validate(last_job()) v JOIN bulkload.segments s USING (segment_id, predicate);
TRUNCATE t;

-- Bad input.
CALL load($$'legacy.t', boundaries => '{10,30,20}'$$);
CALL load($$'legacy.t', boundaries => '{10,10}'$$);
CALL load($$'legacy.t', split_columns => '{ci}', boundaries => '{a,A}'$$);
CALL load($$'legacy.t', split_columns => '{mood}', boundaries => '{happy,sad}'$$);
CALL load($$'legacy.t', split_columns => '{mood}', boundaries => '{glad}'$$);
CALL load($$'legacy.t', boundaries => '{10,ten}'$$);
CALL load($$'legacy.t', boundaries => '{10,NULL}'$$);
CALL load($$'legacy.t', boundaries => '{}'$$);
CALL load($$'legacy.t', boundaries => '{{1,2}}'$$);
CALL load($$'legacy.t', split_columns => '{a,b}', boundaries => '{1,2}'$$);
CALL load($$'legacy.t', split_columns => '{nope}'$$);
CALL load($$'legacy.t', split_columns => '{a,A}'$$);
CALL load($$'legacy.t', split_columns => '{doc}'$$);
CALL load($$'legacy.t', split_columns => '{id,a,b,skewed,word,ci,mood,code,pair,day,doc}'$$);
CALL load($$'legacy.t', split => 'pages', boundaries => '{1}'$$);
CALL load($$'legacy.t', segment_rows => 0$$);
CALL load($$'legacy.keyless', split => 'key'$$);
CALL try('SELECT bulkload_validate(0)');
