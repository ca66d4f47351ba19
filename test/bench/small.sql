-- Many small tables: psql -v tables=2000 -v rows=100 -f small.sql
SELECT format('CREATE TABLE t%s (id int PRIMARY KEY, name text, amount numeric(10,2), at timestamptz)', n),
       format($$INSERT INTO t%s SELECT i, md5((i + %1$s)::text), i * 0.37, to_timestamp(1700000000 + i)
                FROM generate_series(1, %s) i$$, n, :rows)
FROM generate_series(1, :tables) n \gexec

VACUUM (FREEZE, ANALYZE);
