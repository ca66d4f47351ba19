-- Random values for the fuzzer.  Takes :seed, and :letters, a bytea[] of characters beyond
-- ASCII in the database's encoding.
CREATE FUNCTION fuzz(part text, query text, labels jsonb, seed int, rounds int)
RETURNS int LANGUAGE c STRICT AS 'bulkload_fuzz', 'bulkload_fuzz';

SELECT setseed(:seed % 1000003 / 1000003.0) \g /dev/null

CREATE FUNCTION below(n int) RETURNS int LANGUAGE sql RETURN floor(random() * n);

-- Mostly small, and now and then up to n.
CREATE FUNCTION size(n int) RETURNS int LANGUAGE sql RETURN floor(random() ^ 4 * (n + 1));

CREATE FUNCTION pick(choices anyarray) RETURNS anyelement LANGUAGE sql
AS 'SELECT choices[1 + below(cardinality(choices))]';

CREATE FUNCTION string(alphabet text[], n int) RETURNS text LANGUAGE sql
RETURN array_to_string(ARRAY(SELECT pick(alphabet) FROM generate_series(1, n)), '');

CREATE FUNCTION some_text(n int) RETURNS text LANGUAGE sql
RETURN string(CASE below(4)
                  WHEN 0 THEN ARRAY(SELECT convert_from(letter, getdatabaseencoding())
                                    FROM unnest(:'letters'::bytea[] || '\x61'::bytea) AS letter)
                  WHEN 1 THEN ARRAY['a', 'b', ' ', '"', '\', '/', E'\n', E'\t', chr(1), chr(127)]
                  ELSE '{a,b,c}' END,
              size(n));

CREATE FUNCTION some_numeric() RETURNS numeric LANGUAGE sql
RETURN concat(pick('{"",-}'::text[]), 0, string('{0,0,0,1,5,9}', size(70)), '.',
              string('{0,0,0,1,5,9}', size(70)), 'e', size(300) * pick('{-1,0,0,0,1}'::int[]))::numeric;

CREATE FUNCTION some_jsonb(depth int) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    n int := size(CASE WHEN depth = 1 THEN 70 ELSE 6 END);
BEGIN
    RETURN CASE below(CASE WHEN depth > 0 THEN 9 ELSE 4 END)
        WHEN 0 THEN pick('{true,false,"null",0}'::jsonb[])
        WHEN 1 THEN to_jsonb(some_text(20))
        WHEN 2 THEN to_jsonb(some_numeric())
        WHEN 3 THEN to_jsonb(below(20000) / 100.0::float8)
        WHEN 4 THEN to_jsonb(ARRAY(SELECT some_jsonb(depth - 1) FROM generate_series(1, n)))
        ELSE (SELECT coalesce(jsonb_object_agg(concat(some_text(3), i), some_jsonb(depth - 1)), '{}')
              FROM generate_series(1, n) AS i) END;
END $$;

CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');

CREATE TABLE samples AS
SELECT random() < 0.5 AS flag, below(32000)::int2 AS int2, -below(1000000000) AS int4,
       (random() * 9e18)::int8, random()::float4 AS float4, ln(random()) AS float8, i::oid AS oid, i::money AS money,
       pick('{2020-02-29,infinity,-infinity,4714-11-24 BC,5874897-12-31}'::date[]) AS date,
       pick('{00:00,12:34:56.789,24:00}'::time[]) AS time,
       pick('{2020-02-29,infinity,4714-11-24 BC,294276-12-31 23:59:59.999999}'::timestamp[]) AS timestamp,
       to_timestamp(random() * 2e9) AS timestamptz,
       make_interval(months => i, days => -i, secs => random()) AS interval,
       md5(i::text)::uuid, '10:00+02'::timetz, '10.0.0.0/8'::inet, 'x'::name, point(i, 1),
       pick(enum_range(NULL::mood)) AS mood,
       some_text(20) AS short, some_text(300)::varchar AS varchar, some_text(140)::bpchar AS bpchar,
       repeat('ab', size(3) * 700) AS compressed,
       textsend(some_text(200)) AS bytea,
       some_numeric() AS numeric, some_numeric() AS other_numeric,
       pick('{NaN,Infinity,-Infinity,0,0.000,12.50,10000}'::numeric[]) AS special_numeric,
       some_jsonb(1)::json AS json, some_jsonb(0) AS scalar, some_jsonb(1) AS wide, some_jsonb(3) AS deep,
       (repeat('[', i % 70) || 0 || repeat(']', i % 70))::jsonb AS nested,
       to_jsonb(array_fill(0, ARRAY[size(100)])) AS growing,
       ARRAY(SELECT nullif(below(100), 0) FROM generate_series(1, size(40) + 0 * i)) AS int4s,
       ARRAY(SELECT random() FROM generate_series(1, size(20) + 0 * i)) AS float8s,
       ARRAY(SELECT some_text(10) FROM generate_series(1, size(20) + 0 * i)) AS texts,
       pick(ARRAY['{}', '{1,2}', '[0:1]={1,2}', '{{1},{2}}', '{NULL}'])::int8[] AS int8s,
       ARRAY[some_numeric()] AS numerics
FROM generate_series(1, 150) AS i;
