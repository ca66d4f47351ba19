-- A narrow table of any length: psql -v rows=1000000
CREATE TABLE readings AS
SELECT i AS id, i % 1000 AS sensor, i * 7::bigint AS value
FROM (SELECT generate_series(1, :rows)) s (i);

VACUUM (FREEZE, ANALYZE);
