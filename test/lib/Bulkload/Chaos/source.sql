-- The source's writers, and its ledger.

CREATE FUNCTION chaos.book() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO ledger (name, rows, keys, contents)
    SELECT TG_ARGV[0], sum(sign), sum(sign * hashint4(id)), sum(sign * chaos.checksum(id, account, amount, body))
    FROM (VALUES (1::bigint, NEW.id, NEW.account, NEW.amount, NEW.body),
                 (-1, OLD.id, OLD.account, OLD.amount, OLD.body)) r (sign, id, account, amount, body)
    WHERE id IS NOT NULL;
    RETURN NULL;
END $$;

CREATE PROCEDURE chaos.fill() LANGUAGE plpgsql AS $$
DECLARE
    shape record;
BEGIN
    FOR shape IN TABLE chaos.shapes LOOP
        EXECUTE format('INSERT INTO %I SELECT * FROM chaos.first_rows(%1$L, %s)', shape.name, shape.stable);
    END LOOP;
    ALTER TABLE entries ADD FOREIGN KEY (account) REFERENCES accounts ON DELETE CASCADE;

    -- These five are bad rows for a strict target.
    UPDATE archive SET amount = -id WHERE id IN (7, 400, 401);
    UPDATE archive SET amount = 20 WHERE id = 800;
    UPDATE archive SET account = 9999 WHERE id = 950;

    FOR shape IN TABLE chaos.shapes LOOP
        EXECUTE format($sql$
            INSERT INTO ledger (name, rows, keys, contents)
            SELECT %1$L, count(*), sum(hashint4(id)), sum(chaos.checksum(id, account, amount, body)) FROM %1$I;
            CREATE TRIGGER book AFTER INSERT OR UPDATE OR DELETE ON %1$I
                FOR EACH ROW EXECUTE FUNCTION chaos.book(%1$L)$sql$, shape.name);
    END LOOP;
END $$;

-- One change.  Most pages stay as they are, so that a resumed job has batches to keep.
CREATE PROCEDURE chaos.change(may_delete boolean) LANGUAGE plpgsql AS $$
DECLARE
    n int := floor(random() * 1000000);
    passing_account int := 1001 + n % 100;
    passing_entry int := 1501 + n % 200;
BEGIN
    CASE floor(random() * CASE WHEN may_delete THEN 9 ELSE 6 END)
    WHEN 0 THEN
        UPDATE accounts SET amount = n, body = chaos.body('accounts', n) WHERE id = 1 + n % 500;
    WHEN 1 THEN
        UPDATE entries SET amount = n WHERE id = 1 + n % 800;
    WHEN 2 THEN
        INSERT INTO accounts VALUES (passing_account, NULL, n) ON CONFLICT DO NOTHING;
        INSERT INTO entries VALUES (passing_entry, passing_account, n) ON CONFLICT DO NOTHING;
    WHEN 3 THEN
        INSERT INTO documents VALUES (20 + n % 40, NULL, n, chaos.body('documents', n))
        ON CONFLICT (id) DO UPDATE SET body = excluded.body;
    WHEN 4 THEN
        INSERT INTO archive SELECT max(id) + 1, 1, max(id) + 1 FROM archive HAVING max(id) < 2000
        ON CONFLICT DO NOTHING;
    WHEN 5 THEN
        UPDATE accounts SET amount = 0 WHERE id = 1 + n % 1000;
        RAISE 'this one is rolled back';
    WHEN 6 THEN
        DELETE FROM accounts WHERE id BETWEEN passing_account AND passing_account + 5;
    WHEN 7 THEN
        DELETE FROM documents WHERE id = 41 + n % 20;
    WHEN 8 THEN
        UPDATE entries SET id = passing_entry WHERE id = (SELECT max(id) FROM entries WHERE id > 1500);
    END CASE;
END $$;

-- One transaction, with subtransactions, that may commit long after it wrote.
CREATE PROCEDURE chaos.write(may_delete boolean) LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. 2 LOOP
        EXIT WHEN (SELECT last_value FROM ledger_id_seq) > chaos.ledger_limit() - 200;
        BEGIN
            CALL chaos.change(may_delete);
        EXCEPTION WHEN raise_exception OR integrity_constraint_violation THEN
        END;
    END LOOP;
    PERFORM pg_sleep(0.1) WHERE random() < 0.1;
END $$;
