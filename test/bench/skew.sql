-- The same rows in four equal partitions, and with 90% in one: psql -v rows=4000000
CREATE TABLE even (id int, branch int, balance int, filler char(84)) PARTITION BY RANGE (id);
CREATE TABLE skewed (LIKE even) PARTITION BY RANGE (id);

SELECT format('CREATE TABLE %s_%s PARTITION OF %1$s FOR VALUES FROM (%3$s) TO (%4$s)',
              name, n, (bounds[n] * :rows)::int, (bounds[n + 1] * :rows)::int)
FROM (VALUES ('even', '{0, 0.25, 0.5, 0.75, 1}'::numeric[]), ('skewed', '{0, 0.03, 0.06, 0.1, 1}')) t (name, bounds),
     generate_series(1, 4) n \gexec

INSERT INTO even SELECT i, i / 100000, 0, '' FROM (SELECT generate_series(0, :rows - 1)) s (i);
INSERT INTO skewed TABLE even;
ALTER TABLE even ADD PRIMARY KEY (id);

VACUUM (FREEZE, ANALYZE);
