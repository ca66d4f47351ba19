-- Beside pgbench's tables: one with several indexes, and the procedures that make backlogs.
ALTER TABLE pgbench_history REPLICA IDENTITY FULL;

CREATE TABLE beat (id int PRIMARY KEY, at timestamptz);
INSERT INTO beat VALUES (1, NULL);

CREATE TABLE profile (id int, email text, score int, region int, seen timestamptz, note text);
INSERT INTO profile
SELECT g, md5(g::text) || '@example.com', g % 10007, g % 97, '2020-01-01', repeat('n', 60)
FROM generate_series(1, :rows) g;
ALTER TABLE profile ADD PRIMARY KEY (id), ADD UNIQUE (email);
CREATE INDEX ON profile (score);
CREATE INDEX ON profile (region, seen);
CREATE INDEX ON profile (seen);

CREATE SCHEMA load;

-- pgbench's own transaction, without its round trips.
CREATE PROCEDURE load.pgbench(transactions int) LANGUAGE plpgsql AS $$
DECLARE
	branches int := count(*) FROM pgbench_branches;
	h pgbench_history;
BEGIN
	FOR i IN 1 .. transactions LOOP
		INSERT INTO pgbench_history (tid, bid, aid, delta, mtime)
		VALUES (1 + floor(random() * branches * 10), 1 + floor(random() * branches),
				1 + floor(random() * branches * 100000), random() * 10000 - 5000, now())
		RETURNING * INTO h;
		UPDATE pgbench_accounts SET abalance = abalance + h.delta WHERE aid = h.aid;
		UPDATE pgbench_tellers SET tbalance = tbalance + h.delta WHERE tid = h.tid;
		UPDATE pgbench_branches SET bbalance = bbalance + h.delta WHERE bid = h.bid;
		COMMIT;
	END LOOP;
END $$;

CREATE PROCEDURE load.updates(transactions int) LANGUAGE plpgsql AS $$
DECLARE
	profiles int := max(id) FROM profile;
	chosen int;
BEGIN
	FOR i IN 1 .. transactions LOOP
		chosen := 1 + floor(random() * profiles);
		UPDATE profile SET score = score + 1, seen = now() WHERE id = chosen;
		COMMIT;
	END LOOP;
END $$;

CREATE PROCEDURE load.beats(seconds int) LANGUAGE plpgsql AS $$
DECLARE
	stop timestamptz := now() + make_interval(secs => seconds);
BEGIN
	WHILE now() < stop LOOP
		UPDATE beat SET at = clock_timestamp();
		COMMIT;
		PERFORM pg_sleep(0.02);
	END LOOP;
END $$;

CREATE PUBLICATION everything FOR ALL TABLES;
VACUUM (FREEZE, ANALYZE);
