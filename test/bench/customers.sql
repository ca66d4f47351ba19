-- A table to upsert, with :stale percent of its rows out of date: psql -v rows=5000000 -v stale=0
CREATE TABLE customers AS
SELECT i AS id, 'customer ' || i AS name, 'c' || i || '@example.com' AS email,
       CASE WHEN i % 100 * 37 % 100 < :stale THEN -1 ELSE i % 100000 END::numeric(12,2) AS balance,
       timestamptz '2020-01-01 UTC' + i * interval '11 s' AS joined, i % 7 > 0 AS active
FROM (SELECT generate_series(1, :rows::bigint)) s (i);
ALTER TABLE customers ADD PRIMARY KEY (id);

VACUUM (FREEZE, ANALYZE) customers;
