-- Foreign keys are checked before anything is published.
CALL start_afresh();
CREATE PROCEDURE give_up() LANGUAGE sql AS 'SELECT bulkload_cancel(last_job())';
CALL on_both($$
    CREATE TABLE parent (id bigint PRIMARY KEY, boss bigint);
    CREATE TABLE child (id int, parent int);
    CREATE TABLE pair (a text, b varchar(5), UNIQUE (a, b));
    CREATE TABLE half (a text, b text);
$$);
CALL on_source($$
    INSERT INTO parent VALUES (1, 2), (2, 1), (3, 4);
    INSERT INTO child VALUES (1, 1), (2, NULL), (3, 9);
    INSERT INTO pair VALUES ('a', 'b');
    INSERT INTO half VALUES ('a', 'b'), (NULL, NULL), ('z', NULL);
$$);
CALL import();

-- Between the job's tables.  Once the source is mended, the job goes on.
ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent ON DELETE CASCADE;
CALL load($$'legacy.parent, legacy.child'$$);
SELECT (SELECT count(*) FROM parent) AS parents, (SELECT count(*) FROM child) AS children;
CALL on_source('UPDATE child SET parent = 3 WHERE parent = 9');
SELECT bulkload_resume(last_job());
CALL await();
SELECT same_rows('parent'), same_rows('child');

-- From a table to itself
TRUNCATE parent, child;
ALTER TABLE parent ADD FOREIGN KEY (boss) REFERENCES parent DEFERRABLE INITIALLY DEFERRED;
CALL load($$'legacy.parent'$$);
CALL give_up();
CALL on_source('UPDATE parent SET boss = 3 WHERE id = 3');

-- To a table outside the job
CALL load($$'legacy.child'$$);
SELECT target, state, error IS NOT NULL AS has_error FROM bulkload.tables WHERE job_id = last_job();
CALL give_up();
CALL load($$'legacy.parent'$$);
CALL load($$'legacy.child'$$);

-- From a table outside the job, whose rows are not cascaded away
CALL load($$'legacy.parent', mode => 'replace', filter => 'id < 3'$$);
CALL give_up();
CALL load($$'legacy.parent', mode => 'replace'$$);
SELECT same_rows('parent'), same_rows('child');

-- Skipping one side has the key checked against that table as it is.
CALL on_source('DELETE FROM parent WHERE id = 3');
CALL load($$'legacy.parent, legacy.child', mode => 'replace'$$);
SELECT bulkload_skip(last_job(), 'child');
CALL await();
CALL give_up();
SELECT count(*) FROM parent;

-- A NOT VALID key rejects nothing, and stays so.
ALTER TABLE child DROP CONSTRAINT child_parent_fkey, ADD FOREIGN KEY (parent) REFERENCES parent NOT VALID;
CALL load($$'legacy.parent, legacy.child', mode => 'replace'$$);
SELECT same_rows('child'), convalidated FROM pg_constraint WHERE conname = 'child_parent_fkey';

-- MATCH FULL, and MATCH SIMPLE
ALTER TABLE half ADD CONSTRAINT whole FOREIGN KEY (a, b) REFERENCES pair (a, b) MATCH FULL;
CALL load($$'legacy.pair, legacy.half'$$);
ALTER TABLE half DROP CONSTRAINT whole, ADD FOREIGN KEY (a, b) REFERENCES pair (a, b);
SELECT bulkload_resume(last_job());
CALL await();
SELECT same_rows('half');

-- Between partitioned tables, with a partition whose columns are in another order
CREATE TABLE p (id bigint PRIMARY KEY, boss bigint) PARTITION BY LIST (id);
CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
CREATE TABLE p2 (boss bigint, id bigint NOT NULL);
ALTER TABLE p ATTACH PARTITION p2 DEFAULT;
CREATE TABLE c (id int, parent int REFERENCES p) PARTITION BY RANGE (id);
CREATE TABLE c1 PARTITION OF c FOR VALUES FROM (1) TO (3);
CREATE TABLE c2 PARTITION OF c DEFAULT;
\set both '''legacy.parent, legacy.child'', per_table => ''{"parent": {"target": "p"}, "child": {"target": "c"}}'''
CALL load(:'both');
CALL give_up();
CALL on_source('UPDATE child SET parent = 2 WHERE id = 3');

-- On one partition only, and to one partition only
ALTER TABLE c2 ADD CONSTRAINT narrow FOREIGN KEY (parent) REFERENCES p1;
CALL load(:'both');
CALL give_up();
ALTER TABLE c2 DROP CONSTRAINT narrow;
CALL load(:'both');
SELECT count(*) FROM c JOIN p ON p.id = c.parent;

-- Replacing one partition must keep the key to its parent table.
CALL load($$'legacy.parent', target => 'p2', mode => 'replace', filter => 'id > 2'$$);
CALL give_up();

-- A row of an inheritance child is no parent.
CREATE TABLE base (id int PRIMARY KEY);
CREATE TABLE derived () INHERITS (base);
INSERT INTO derived VALUES (1), (2);
CREATE TABLE stray (id int, parent int REFERENCES base);
CALL load($$'legacy.child', target => 'stray', filter => 'id = 1'$$);
CALL give_up();

-- Between a target that is swapped and one that is filled row by row
CREATE TABLE swapped (id bigint PRIMARY KEY, boss bigint);
CREATE UNLOGGED TABLE filled (id int, parent int REFERENCES swapped);
CALL load($$'legacy.parent, legacy.child',
            per_table => '{"parent": {"target": "swapped", "filter": "id = 1"}, "child": {"target": "filled"}}'$$);
CALL give_up();
CALL load($$'legacy.parent, legacy.child',
            per_table => '{"parent": {"target": "swapped"}, "child": {"target": "filled"}}'$$);
SELECT target, protocol, rows_loaded FROM bulkload.tables WHERE job_id = last_job() ORDER BY 1;
