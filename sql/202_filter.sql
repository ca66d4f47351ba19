-- The arguments "filter" and "max_rows".
CALL start_afresh();
CALL on_both($$
    CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy');
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE TABLE t (id int PRIMARY KEY, n positive, name varchar(20), at timestamptz, mood mood)
$$);
CALL on_source($$
    INSERT INTO t SELECT i, i % 10 + 1, nullif('it''s\' || i % 5, 'it''s\0'),
                         timestamptz '2020-01-01 00:00+00' + i * interval '1 hour',
                         (enum_range(NULL::mood))[i % 4]
    FROM generate_series(1, 1000) i
$$);
CALL import();
ALTER FOREIGN TABLE legacy.t RENAME name TO "Label";
ALTER TABLE t RENAME name TO "Label";
ALTER TYPE mood ADD VALUE 'glad';
CREATE FUNCTION is_even(n int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN n % 2 = 0; END';
CREATE FUNCTION cutoff() RETURNS int LANGUAGE plpgsql STABLE
AS $$BEGIN RETURN current_setting('test.cutoff'); END$$;
SET test.cutoff = 900;
SET TimeZone = 'Asia/Tokyo';

-- Loads, and compares with what the foreign table gives under the same condition.
CREATE PROCEDURE filtered(filter text, more text DEFAULT '') LANGUAGE plpgsql AS $$
DECLARE
    rows bigint;
    wrong bigint;
BEGIN
    CALL load(format('%L, mode => %L, filter => %L%s', 'legacy.t', 'replace', filter, more));
    EXECUTE format('WITH rows AS MATERIALIZED (TABLE legacy.t)
                    SELECT count(t), count(*) FILTER (WHERE t IS DISTINCT FROM s)
                    FROM t FULL JOIN (SELECT * FROM rows WHERE %s) s USING (id)', filter)
    INTO rows, wrong;
    RAISE NOTICE '% rows, % wrong; sent: %', rows, wrong,
        (SELECT source_scope FROM bulkload.job_table WHERE job_id = last_job());
END $$;

-- Sent whole, under the source's column names, with stable functions folded.
CALL filtered($$id > cutoff() OR "Label" = 'it''s\1' AND n IN (2, 3) /* comment */$$);
CALL filtered($$mood > 'sad' AND coalesce(upper("Label"), '') LIKE 'IT%2'$$, $$, split => 'key', segment_rows => 300$$);
CALL filtered($$at >= date '2020-02-01' AND timestamp '2020-02-03 12:00' > at$$,
              $$, transport => 'text'$$);
CALL load($$'legacy.t', mode => 'replace', filter => 'at < now() - interval ''1 day'''$$);
SELECT count(*) FROM t;
CALL filtered('false');

-- Evaluated here, in part or whole.
CALL filtered('is_even(id) AND id <= 100');
CALL filtered($$at::date = '2020-01-05'$$, $$, transport => 'text'$$);
CALL filtered($$mood IN ('glad', 'ok') AND id <= 100$$);
CALL filtered($$is_even(id) AND "Label" IS NULL$$, $$, transport => 'fdw', segment_rows => 300$$);

-- The filter is read as the caller's session reads it.
SET standard_conforming_strings = off;
SET escape_string_warning = off;
SET array_nulls = off;
CALL filtered($$"Label" COLLATE "C" = 'it\'s\\1' OR coalesce("Label", 'NULL') = ANY (ARRAY['x', NULL])$$);
RESET standard_conforming_strings;
RESET escape_string_warning;
RESET array_nulls;

-- Exactly max_rows, however the rows are read and wherever they are filtered.
CREATE PROCEDURE limited(arguments text) LANGUAGE plpgsql AS $$
BEGIN
    CALL load(format('%L, mode => %L, workers => 2, %s', 'legacy.t', 'replace', arguments));
    RAISE NOTICE '% rows', (SELECT count(*) FROM t);
END $$;
CALL limited('max_rows => 777, segment_rows => 100');
CALL limited($$max_rows => 333, segment_rows => 50, split => 'key', filter => 'n > 5'$$);
CALL limited('max_rows => 5000, segment_rows => 300');
CALL limited('max_rows => 0');
CALL limited($$max_rows => 40, filter => 'is_even(id)'$$);
SELECT substring(reason FROM 'none: .*') FROM bulkload.tables WHERE job_id = last_job();
CALL limited($$max_rows => 41, filter => 'is_even(id)', transport => 'fdw'$$);
CALL limited($$max_rows => 42, transport => 'fdw'$$);
CALL limited('max_rows => -1');

-- Bad filters.
TRUNCATE t;
CALL load($$'legacy.t', filter => 'id IN (SELECT 1)'$$);
CALL load($$'legacy.t', filter => 'random() < 0.5'$$);
CALL load($$'legacy.t', filter => 'id > 1; SELECT 1'$$);
CALL load($$'legacy.t', filter => 'id > 1) OR (true'$$);
CALL load($$'legacy.t', filter => 'id > 1 ORDER BY 1'$$);
CALL load($$'legacy.t', filter => 'id > 1, true'$$);
CALL load($$'legacy.t', filter => 'WHERE id > 1'$$);
CALL load($$'legacy.t', filter => ''$$);
CALL load($$'legacy.t', filter => 'id'$$);
CALL load($$'legacy.t', filter => 'nope > 1'$$);
CALL load($$'legacy.t', filter => 'count(*) > 1'$$);
CALL load($$'legacy.t', filter => 'tableoid > 0'$$);
CALL load($$'legacy.t', filter => 'id > 1 / 0'$$);
RESET TimeZone;
