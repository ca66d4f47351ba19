-- The sequences that feed a target move past the loaded values, and never back.
CALL start_afresh();
CALL on_source($$
    CREATE TABLE t (id int);
    INSERT INTO t VALUES (-7), (1), (40), (NULL);
    CREATE TABLE counted (id serial);
    INSERT INTO counted SELECT FROM generate_series(1, 9);
    DELETE FROM counted WHERE id > 2;
    CREATE TABLE unused (id serial);
$$);
CALL import();
CREATE PROCEDURE next_after(options text, column_type text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('CREATE SEQUENCE s %s; CREATE TABLE t (id %s)', options, column_type);
    CALL load('''legacy.t''');
    RAISE NOTICE 'next is %', nextval('s');
    DROP TABLE t;
    DROP SEQUENCE IF EXISTS s;
END $$;

CALL next_after('', $$int DEFAULT nextval('s')$$);
CALL next_after('', $$numeric DEFAULT nextval('s')::int$$);
CALL next_after('', $$int DEFAULT nextval('s'::text)$$);
CALL next_after('', $$int); ALTER SEQUENCE s OWNED BY t.id; SELECT (1$$);
CALL next_after('START 100', $$int DEFAULT nextval('s')$$);
CALL next_after('START 40', $$int DEFAULT nextval('s')$$);
CALL next_after('INCREMENT -1', $$int DEFAULT nextval('s')$$);

-- 40 is not a value that it could give.
CALL next_after('MAXVALUE 30', $$int DEFAULT nextval('s')$$);

-- Nor do the values say how far it has come here.
CALL next_after('', $$int DEFAULT nextval('s') * 10$$);

-- The source's own position counts too, so that no deleted id comes back.
CREATE TABLE counted (id int GENERATED ALWAYS AS IDENTITY);
CREATE TABLE unused (id serial);
CALL load($$'legacy.counted, legacy.unused'$$);
SELECT nextval('counted_id_seq') AS counted, nextval('unused_id_seq') AS unused;

-- One sequence for two tables, and one that only a partition draws from
CREATE SEQUENCE common;
CREATE TABLE first (id int DEFAULT nextval('common'));
CREATE TABLE second (id int DEFAULT nextval('common'));
CALL load($$'legacy.t, legacy.counted', per_table => '{"t": {"target": "first"}, "counted": {"target": "second"}}'$$);
SELECT nextval('common');

CREATE TABLE tree (id int) PARTITION BY RANGE (id);
CREATE TABLE leaf (id serial);
ALTER TABLE tree ATTACH PARTITION leaf DEFAULT;
CALL load($$'legacy.t', target => 'tree', filter => 'id > 0'$$);
SELECT nextval('leaf_id_seq');

-- A failed job moves none.
CREATE TABLE picky (id serial);
CALL load($$'legacy.t', target => 'picky'$$);
SELECT nextval('picky_id_seq');
SELECT bulkload_cancel(last_job());
