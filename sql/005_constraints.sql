-- Valid constraints hold, and a row that breaks one leaves the target as it was.
CALL start_afresh();
CALL on_source($$
    CREATE TABLE t (id int, v text);
    INSERT INTO t VALUES (1, '5'), (2, '-5'), (2, NULL), (3, '70000');
$$);
CALL import();
CREATE PROCEDURE load_into(definition text) LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'CREATE TABLE t ' || definition;
    CALL load('''legacy.t''');
    RAISE NOTICE '% rows', (SELECT count(*) FROM t);
    PERFORM bulkload_cancel(job_id) FROM bulkload.jobs WHERE state = 'failed';
    DROP TABLE t;
END $$;

CALL load_into('(id int, v int)');
CALL load_into('(id int, v smallint)');
CALL load_into('(id int, v varchar(2))');
CALL load_into('(id int, v text NOT NULL)');
CALL load_into('(id int, v text, extra int NOT NULL)');
CALL load_into('(id int, v int CHECK (v > 0))');
CALL load_into('(id int, v text, inverse int GENERATED ALWAYS AS (1 / (id - 3)) STORED)');
CALL load_into('(id int UNIQUE DEFERRABLE, v text)');
CALL load_into('(id int, v text, EXCLUDE (id WITH =))');
CALL load_into('(id int, v text) PARTITION BY LIST (id)');
CALL load_into('(id int, v int); ALTER TABLE t ADD CHECK (v > 0) NOT VALID');

-- Domains
CREATE DOMAIN small AS int CHECK (VALUE < 100000);
CREATE DOMAIN amount AS small;
CREATE DOMAIN needed AS int NOT NULL;
ALTER DOMAIN amount ADD CONSTRAINT positive CHECK (VALUE > 0);
CALL load_into('(id int, v amount)');
CALL load_into('(id int, v text, extra needed)');

-- Their NOT VALID constraints reject nothing, while the others still do.
ALTER DOMAIN amount DROP CONSTRAINT positive;
ALTER DOMAIN amount ADD CONSTRAINT positive CHECK (VALUE > 0) NOT VALID;
CALL load_into('(id int, v amount)');
ALTER DOMAIN small ADD CONSTRAINT tiny CHECK (CASE WHEN VALUE > 100 THEN false ELSE true END);
CALL load_into('(id int, v amount)');
ALTER DOMAIN small DROP CONSTRAINT tiny;
ALTER DOMAIN needed ADD CHECK (VALUE > 0) NOT VALID;
CALL load_into('(id int, v needed)');

CALL on_both($$CREATE DOMAIN code AS varchar(3) CHECK (VALUE <> ''); CREATE TABLE d (one code, many code[])$$);
CALL on_source($$INSERT INTO d VALUES ('abc', '{abc,NULL,XY}'), ('XY', '[0:0]={XY}'), (NULL, NULL)$$);
CALL on_both('ALTER DOMAIN code ADD CONSTRAINT upper CHECK (VALUE = upper(VALUE)) NOT VALID');
CALL import();
CALL load($$'legacy.d'$$);
SELECT same_rows('d'), matches FROM bulkload_verify(last_job());
CALL load($$'legacy.d', mode => 'replace', transport => 'text'$$);
SELECT same_rows('d');

-- A valid one still holds for an array's elements.
TRUNCATE d;
CALL on_source($$ALTER DOMAIN code DROP CONSTRAINT code_check; INSERT INTO d VALUES ('A', '{A,""}')$$);
CALL load($$'legacy.d'$$);
SELECT bulkload_cancel(last_job());

-- Appended rows are new rows.
CALL load($$'legacy.d', mode => 'append', filter => 'one::text = ''abc'''$$);
SELECT bulkload_cancel(last_job());
