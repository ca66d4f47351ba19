-- Triggers, row security and constraints act as they would on one statement.
CALL start_afresh();
\set counts 'SELECT target, rows_inserted, rows_updated, rows_deleted FROM bulkload.tables WHERE job_id = last_job() ORDER BY 1'

CALL on_both('CREATE TABLE t (id int PRIMARY KEY, v text)');
CALL on_source($$INSERT INTO t SELECT i, 'new' FROM generate_series(1, 6) i$$);
CALL import();
INSERT INTO t VALUES (1, 'old'), (2, 'old');
CREATE TABLE fired (what text, n bigint);
CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.v := upper(NEW.v);
    RETURN CASE WHEN NEW.id NOT IN (2, 6) THEN NEW END;
END $$;
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_NARGS = 0 THEN
        INSERT INTO fired VALUES (concat_ws(' ', TG_NAME, TG_OP), 1);
    ELSE
        INSERT INTO fired SELECT concat_ws(' ', TG_NAME, TG_OP), count(*) FROM changed;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER shout BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION shout();
CREATE TRIGGER after_row AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER before_all BEFORE INSERT OR DELETE ON t EXECUTE FUNCTION note();
CREATE TRIGGER new_rows AFTER INSERT ON t REFERENCING NEW TABLE changed EXECUTE FUNCTION note(1);
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON t INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION note();
CALL load($$'legacy.t', mode => 'upsert', segment_rows => 1$$);
:counts;
TABLE t ORDER BY id;
CALL load($$'legacy.t', mode => 'delete', filter => 'id < 3'$$);
:counts;
SELECT what, count(*), sum(n) FROM fired GROUP BY what ORDER BY what COLLATE "C";

-- A deferred key is still deferred for what triggers write, also if bad rows are tolerated.
CREATE TABLE heads (id int PRIMARY KEY, v text);
CREATE TABLE lines (head int REFERENCES heads INITIALLY DEFERRED);
CREATE FUNCTION add_line() RETURNS trigger LANGUAGE plpgsql
AS $$BEGIN INSERT INTO lines VALUES (NEW.id); RETURN NEW; END$$;
CREATE TRIGGER add_line BEFORE INSERT ON heads FOR EACH ROW EXECUTE FUNCTION add_line();
CALL load($$'legacy.t', target => 'heads', mode => 'append', max_errors => 9$$);
:counts;

-- A role with no more than the statement needs, under row security.
CREATE ROLE regress_modes LOGIN;
GRANT USAGE ON SCHEMA bulkload, legacy TO regress_modes;
GRANT SELECT ON legacy.t TO regress_modes;
SELECT session_user AS me \gset
SELECT format('CREATE USER MAPPING FOR regress_modes SERVER old OPTIONS (user %L, password_required %L)',
              :'me', 'false') AS mapping \gset
:mapping;
CREATE TABLE guarded (id text PRIMARY KEY, v text, secret int);
INSERT INTO guarded VALUES (1, 'old'), (2, 'old');
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY not_2 ON guarded USING (id <> '2');
SET ROLE regress_modes;
CALL load($$'legacy.t', target => 'guarded', mode => 'append'$$);
RESET ROLE;
GRANT SELECT (id, v), INSERT (id, v), UPDATE (v) ON guarded TO regress_modes;
SET ROLE regress_modes;
CALL load($$'legacy.t', target => 'guarded', mode => 'upsert', max_errors => 1$$);
:counts;
SELECT sqlstate, message, row_data FROM bulkload.rejects;
CALL load($$'legacy.t', target => 'guarded', mode => 'delete'$$);
RESET ROLE;
GRANT DELETE ON guarded TO regress_modes;
SET ROLE regress_modes;
CALL load($$'legacy.t', target => 'guarded', mode => 'delete'$$);
RESET ROLE;
TABLE guarded;
CALL start_afresh();
DROP ROLE regress_modes;

-- Foreign keys: a chain, a circle, and a table whose rows refer to later ones.
CALL on_both($$
    CREATE TABLE a (id int PRIMARY KEY);
    CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a, pad text);
    CREATE TABLE dept (id int PRIMARY KEY, boss int NOT NULL);
    CREATE TABLE emp (id int PRIMARY KEY, dept int NOT NULL REFERENCES dept);
    ALTER TABLE dept ADD FOREIGN KEY (boss) REFERENCES emp;
    CREATE TABLE tree (id int PRIMARY KEY, up int REFERENCES tree);
    CREATE TABLE seat (id int PRIMARY KEY, place int UNIQUE DEFERRABLE)$$);
CALL on_source($$
    INSERT INTO a SELECT generate_series(1, 10);
    INSERT INTO b SELECT i, i % 10 + 1, 'pad' FROM generate_series(1, 1000) i;
    WITH d AS (INSERT INTO dept VALUES (1, 1), (2, 2)) INSERT INTO emp VALUES (1, 1), (2, 2), (3, 1);
    INSERT INTO tree SELECT i, nullif(i + 1, 1001) FROM generate_series(1, 1000) i;
    INSERT INTO seat SELECT i, i FROM generate_series(1, 1000) i$$);
CALL import();
CALL load($$'legacy.*', mode => 'append', segment_rows => 300$$);
:counts;
CALL on_source('UPDATE seat SET place = 1001 - place');
CALL load($$'legacy.*', mode => 'upsert', segment_rows => 300$$);
:counts;

-- A merge that deletes needs no order between the tables.
CALL load($$'legacy.a, legacy.b', mode => 'merge', merge_clauses => 'WHEN MATCHED THEN DELETE'$$);
:counts;
CALL load($$'legacy.a, legacy.b', mode => 'append'$$);
CALL load($$'legacy.*', mode => 'delete', segment_rows => 300$$);
:counts;
