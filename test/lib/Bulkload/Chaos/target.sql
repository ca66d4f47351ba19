-- The target's other users, and what is checked there.

CREATE TABLE chaos.audit (name text, id int, operation text);
CREATE TABLE chaos.touches ();

CREATE FUNCTION chaos.note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.audit VALUES (TG_ARGV[0], coalesce(NEW.id, OLD.id), TG_OP);
    RETURN NULL;
END $$;

-- In an index, it makes building and applying last long enough to be hit.
CREATE FUNCTION chaos.dawdle(id int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF id = 1 AND current_setting('application_name') LIKE 'bulkload%' THEN
        PERFORM pg_sleep(0.08);
    END IF;
    RETURN id;
END $$;

CREATE PROCEDURE chaos.fill(mode text, is_strict boolean) LANGUAGE plpgsql AS $$
DECLARE
    shape record;
BEGIN
    TRUNCATE chaos.audit, chaos.touches;
    FOR shape IN TABLE chaos.shapes LOOP
        EXECUTE format('ALTER TABLE %I ADD touches int NOT NULL DEFAULT 0', shape.name);
        EXECUTE format('INSERT INTO %I SELECT * FROM chaos.first_rows(%1$L, %s) WHERE %s', shape.name, shape.most,
            CASE WHEN mode IN ('copy', 'append') THEN 'false'
                 WHEN mode IN ('replace', 'delete') THEN 'true'
                 ELSE format('id <= %s AND (id %% 3 = 0 OR %L)', shape.stable, shape.name = 'accounts') END);
    END LOOP;
    UPDATE entries SET amount = 0, account = CASE WHEN id <= 1500 THEN account END WHERE id % 2 = 0 OR id > 1500;
    IF mode = 'delete' THEN
        INSERT INTO ledger (id) SELECT generate_series(1, chaos.ledger_limit());
    ELSIF mode NOT IN ('copy', 'replace') THEN
        INSERT INTO accounts SELECT -i, NULL, 0 FROM generate_series(1, 20) i;
    END IF;

    CREATE INDEX ON entries (account);
    CREATE INDEX ON entries (chaos.dawdle(id));
    CREATE INDEX ON ledger (chaos.dawdle(id));
    ALTER TABLE entries ADD FOREIGN KEY (account) REFERENCES accounts;
    IF is_strict THEN
        ALTER TABLE archive ADD CHECK (amount >= 0), ADD UNIQUE (amount),
            ADD FOREIGN KEY (account) REFERENCES accounts;
    END IF;
    FOR shape IN TABLE chaos.shapes LOOP
        EXECUTE format($sql$
            CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON %1$I FOR EACH ROW
                WHEN (current_setting('application_name') <> 'pgbench')
                EXECUTE FUNCTION chaos.note(%1$L)$sql$, shape.name);
    END LOOP;
END $$;

-- Another session's transaction: it writes rows of its own, and rows that the job writes.
CREATE PROCEDURE chaos.write() LANGUAGE plpgsql AS $$
DECLARE
    n int := floor(random() * 1000);
BEGIN
    WITH touched AS (UPDATE accounts SET touches = touches + 1 WHERE id IN (n, -(n % 20)) RETURNING 1)
    INSERT INTO chaos.touches SELECT FROM touched;
    WITH touched AS (UPDATE entries SET touches = touches + 1 WHERE id = n RETURNING 1)
    INSERT INTO chaos.touches SELECT FROM touched;
    PERFORM pg_sleep(0.01);
END $$;

-- A reader's transaction.  It holds up publishing, and must see all tables at one moment.
CREATE PROCEDURE chaos.read() LANGUAGE plpgsql AS $$
BEGIN
    LOCK ledger, documents, accounts IN ACCESS SHARE MODE;
    INSERT INTO chaos.audit
    SELECT name, NULL, 'read out of step with the ledger'
    FROM (SELECT name, sum(contents) AS contents FROM ledger GROUP BY name) booked
    JOIN (SELECT 'documents', sum(chaos.checksum(id, account, amount, body)) FROM documents
          UNION ALL
          SELECT 'accounts', sum(chaos.checksum(id, account, amount, body)) FROM accounts) seen (name, contents)
        USING (name)
    WHERE booked.contents IS DISTINCT FROM seen.contents;
    PERFORM pg_sleep(0.04);
END $$;

-- Waits for a job to have come this far, or to stop.  Returns its phase, or else its state.
CREATE PROCEDURE chaos.await(job bigint, least_phase text, least_percent int, patience interval, INOUT seen text)
LANGUAGE plpgsql AS $$
DECLARE
    phases text[] := '{reading, indexing, checking, publishing, applying, finishing}';
    j record;
BEGIN
    LOOP
        SELECT state, phase, percent INTO j FROM bulkload.jobs WHERE job_id = job;
        seen := CASE WHEN j.state = 'running' THEN j.phase ELSE j.state END;
        EXIT WHEN j.state NOT IN ('queued', 'running') OR clock_timestamp() > statement_timestamp() + patience;
        EXIT WHEN array_position(phases, j.phase) > array_position(phases, least_phase);
        EXIT WHEN j.phase = least_phase AND j.percent >= least_percent;
        COMMIT;
        PERFORM pg_sleep(CASE WHEN least_phase IS NULL THEN 0.05 ELSE 0.01 END);
    END LOOP;
END $$;
