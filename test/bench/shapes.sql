-- Shapes unlike those of tables.sql, 200 to 300 MB each: psql -v scale=1
CREATE FUNCTION pg_temp.numbers(count numeric) RETURNS SETOF int LANGUAGE sql IMMUTABLE
AS 'SELECT generate_series(1, count::int)';

CREATE TABLE narrow AS SELECT i AS id FROM pg_temp.numbers(6000000 * :scale) i;

-- 200 columns of five types.
SELECT format('CREATE TABLE wide AS SELECT %s FROM pg_temp.numbers(%s) i',
              string_agg(format((ARRAY['i + %s', 'i::bigint * %s', 'i / %s::float8', $$'v' || i %% 1000 * %s$$,
                                       $$date '2000-01-01' + (i + %s) %% 9000$$])[1 + n % 5], n) || ' AS c' || n, ', '),
              180000 * :scale)
FROM generate_series(1, 200) n \gexec

CREATE TABLE non_ascii AS
SELECT i AS id, 'Größe ' || i || ' für Ärzte' AS german, substr('Съешь же ещё этих мягких французских булок', 1 + i % 20) AS russian,
       repeat('いろはにほへと漢字', 1 + i % 5) || i AS japanese, repeat('🚀🐘', i % 4) AS emoji
FROM pg_temp.numbers(1200000 * :scale) i;

-- 40 columns, of which a row has two.
SELECT format('CREATE TABLE mostly_null AS SELECT i AS id, %s FROM pg_temp.numbers(%s) i',
              string_agg(format('CASE WHEN i %% 20 = %s THEN %s END AS c%s', n % 20,
                                CASE WHEN n <= 20 THEN 'i::bigint' ELSE $$'note ' || i$$ END, n), ', '),
              3000000 * :scale)
FROM generate_series(1, 40) n \gexec

CREATE TYPE status AS ENUM ('new', 'paid', 'packed', 'shipped', 'delivered', 'returned');
CREATE TYPE region AS ENUM ('africa', 'americas', 'asia', 'europe', 'oceania');
CREATE TABLE enums AS
SELECT i AS id, statuses[1 + i % 6] AS status, statuses[1 + i / 7 % 6] AS previous,
       regions[1 + i % 5] AS origin, regions[1 + i / 11 % 5] AS destination
FROM pg_temp.numbers(4000000 * :scale) i, enum_range(NULL::status) statuses, enum_range(NULL::region) regions;

VACUUM (FREEZE, ANALYZE);
