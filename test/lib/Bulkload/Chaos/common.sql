-- What both sides know.  Rows up to "stable" are never deleted; those up to "most" come
-- and go.  The archive only grows.
CREATE SCHEMA chaos;

CREATE VIEW chaos.shapes (name, stable, most) AS
VALUES ('accounts', 1000, 1100), ('entries', 1500, 1700), ('documents', 40, 60), ('archive', 1000, 2000);

CREATE FUNCTION chaos.ledger_limit() RETURNS int LANGUAGE sql RETURN 3000;

CREATE FUNCTION chaos.checksum(id int, account int, amount bigint, body text) RETURNS bigint
LANGUAGE sql RETURN hashtext(ROW(id, account, amount, body)::text);

-- Documents are stored out of line, and every other one is compressed too.
CREATE FUNCTION chaos.body(name text, n bigint) RETURNS text LANGUAGE sql
RETURN CASE WHEN name = 'documents'
            THEN (SELECT string_agg(md5((n + i)::text) || repeat('é', (n % 2)::int * 40), '')
                  FROM generate_series(1, 150) i)
            WHEN n % 10 > 0 THEN repeat(md5(n::text), 4) END;

CREATE FUNCTION chaos.first_rows(name text, count int)
RETURNS TABLE (id int, account int, amount bigint, body text) LANGUAGE sql AS $$
    SELECT i, CASE WHEN name IN ('entries', 'archive') THEN 1 + i % 1000 END, i, chaos.body(name, i)
    FROM generate_series(1, count) i $$;
