-- Missing targets are created, and appear only with a successful job.
CALL start_afresh();
\pset format unaligned
CREATE VIEW helpers.relations AS
SELECT oid::regclass::text COLLATE "C" AS name, relkind FROM pg_class
WHERE relnamespace::regnamespace::text !~ '^(pg_.*|information_schema|helpers|legacy|bulkload)$';
CREATE FUNCTION summary() RETURNS SETOF text LANGUAGE sql AS $$
    SELECT string_to_table(detail, E'\n') COLLATE "C" FROM bulkload.events
    WHERE job_id = last_job() AND kind = 'job_complete' ORDER BY 1
$$;
CREATE FUNCTION definitions(schema regnamespace) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT format('%s: %s', conrelid::regclass, pg_get_constraintdef(oid)) COLLATE "C"
    FROM pg_constraint WHERE connamespace = schema AND conparentid = 0 AND contype <> 'n'
    UNION ALL
    SELECT pg_get_indexdef(oid) FROM pg_class WHERE relnamespace = schema AND relkind IN ('i', 'I')
    UNION ALL
    SELECT concat_ws(' ', oid::regclass, pg_get_expr(relpartbound, oid), pg_get_partkeydef(oid))
    FROM pg_class WHERE relnamespace = schema AND relkind IN ('r', 'p')
    ORDER BY 1
$$;

CALL on_source($$
    CREATE FUNCTION only_there(text) RETURNS text IMMUTABLE LANGUAGE sql RETURN $1;
    CREATE TABLE shop (id int GENERATED ALWAYS AS IDENTITY (START 10 INCREMENT 5) PRIMARY KEY,
                       name varchar(20) COLLATE "C" NOT NULL UNIQUE DEFERRABLE,
                       open int4range, EXCLUDE USING gist (open WITH &&),
                       rating int DEFAULT 3 CHECK (rating > 0),
                       double int GENERATED ALWAYS AS (rating * 2) STORED);
    CREATE INDEX shop_lower ON shop (lower(name) DESC) INCLUDE (rating) WHERE name <> 'a\b';
    CREATE INDEX shop_odd ON shop (only_there(name));
    CREATE TABLE sale (id bigserial, shop int REFERENCES shop ON DELETE CASCADE, year int,
                       PRIMARY KEY (id, year)) PARTITION BY RANGE (year);
    ALTER SEQUENCE sale_id_seq INCREMENT 10;
    CREATE TABLE sale_old PARTITION OF sale FOR VALUES FROM (MINVALUE) TO (2000) PARTITION BY HASH (id);
    CREATE TABLE sale_old_0 PARTITION OF sale_old FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE sale_new PARTITION OF sale DEFAULT;
    CREATE INDEX sale_new_shop ON sale_new (shop);
    INSERT INTO shop (name) VALUES ('north'), ('south');
    INSERT INTO sale (shop, year) SELECT 10, generate_series(1990, 2010);
$$);
CALL import();
CALL load($$'legacy.*', target_schema => 'made'$$);
SELECT * FROM summary();
SELECT * FROM definitions('made');
SELECT attname, format_type(atttypid, atttypmod), attnotnull, attcollation::regcollation
FROM pg_attribute WHERE attrelid = 'made.shop'::regclass AND attnum > 0 ORDER BY attnum;
SELECT tableoid::regclass, count(*) FROM made.sale GROUP BY 1 ORDER BY 2;
INSERT INTO made.shop (name) VALUES ('east') RETURNING id;
INSERT INTO made.sale (year) VALUES (2020) RETURNING id;

-- They are ordinary tables, no longer the extension's.
SET client_min_messages = warning;
DROP SCHEMA made CASCADE;
RESET client_min_messages;
TABLE relations;

-- Renamed and omitted columns; "shop" and "year" trade names.
ALTER FOREIGN TABLE legacy.shop RENAME id TO shop_no;
ALTER FOREIGN TABLE legacy.shop DROP open;
ALTER FOREIGN TABLE legacy.sale RENAME shop TO passing;
ALTER FOREIGN TABLE legacy.sale RENAME year TO shop;
ALTER FOREIGN TABLE legacy.sale RENAME passing TO year;
CALL load($$'legacy.*', target_schema => 'renamed', per_table => '{"shop": {"target": "store"}}'$$);
SELECT * FROM summary();
SELECT * FROM definitions('renamed');
CALL import();

-- Indexes, sequences and partitions take other names where theirs are taken.
CALL load($$'legacy.sale', target_schema => 'twice'$$);
SELECT * FROM summary();
ALTER TABLE twice.sale RENAME TO yesterday;
CALL load($$'legacy.sale', target_schema => 'twice'$$);
SELECT * FROM relations WHERE name LIKE 'twice.%' ORDER BY 1;

-- So do array types.
CALL on_source('CREATE TABLE x (); CREATE TABLE _x (); CREATE TABLE _y (); CREATE TABLE y ()');
CALL import();
CALL load($$'legacy.x, legacy._y'$$);
CALL load($$'legacy._x, legacy.y'$$);
SELECT * FROM relations WHERE name NOT LIKE '%.%' ORDER BY 1;

-- From a view, and with what only a partition has
CALL on_source($$
    CREATE VIEW shown AS SELECT name FROM shop;
    ALTER TABLE sale_new ADD CHECK (year > 0), ADD FOREIGN KEY (shop) REFERENCES shop;
$$);
CALL import();
CALL load($$'legacy.shown, legacy.sale', target_schema => 'more'$$);
SELECT * FROM summary();
SELECT count(*) FROM more.shown;

-- Default privileges apply.
CREATE SCHEMA shared;
ALTER DEFAULT PRIVILEGES IN SCHEMA shared GRANT SELECT ON TABLES TO PUBLIC;
CALL load($$'legacy.x', target_schema => 'shared'$$);
SELECT has_table_privilege('public', 'shared.x', 'SELECT');

-- Nothing appears while the job has failed, and nothing is left after cancelling.
CREATE TABLE picky (LIKE legacy.shop, CHECK (name <> 'south'));
CREATE TABLE before (LIKE relations);
INSERT INTO before TABLE relations;
CALL load($$'legacy.shop, legacy.sale', target_schema => 'never', per_table => '{"shop": {"target": "public.picky"}}'$$);
SELECT to_regnamespace('never');
SELECT bulkload_cancel(last_job());
TABLE relations EXCEPT TABLE before;
SELECT nspname FROM pg_namespace WHERE nspname LIKE 'bulkload%' ORDER BY 1;

-- A table that somebody makes meanwhile is left alone.
BEGIN;
SELECT bulkload_start('legacy.shop', target => 'late') IS NOT NULL AS started;
CREATE TABLE late (LIKE legacy.shop);
COMMIT;
CALL await();
CALL load($$'legacy.shop', target => 'late'$$);
SELECT count(*) FROM late;
DROP VIEW relations;
