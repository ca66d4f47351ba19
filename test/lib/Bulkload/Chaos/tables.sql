-- Makes the tables afresh, empty, on either side.
SET client_min_messages = warning;
DROP TABLE IF EXISTS accounts, entries, documents, archive, ledger;

CREATE TABLE accounts (id int PRIMARY KEY, account int, amount bigint NOT NULL, body text);
CREATE TABLE entries (LIKE accounts INCLUDING ALL) PARTITION BY RANGE (id);
CREATE TABLE entries_low PARTITION OF entries FOR VALUES FROM (MINVALUE) TO (600);
CREATE TABLE entries_high PARTITION OF entries FOR VALUES FROM (600) TO (MAXVALUE) PARTITION BY HASH (id);
CREATE TABLE entries_even PARTITION OF entries_high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE entries_odd PARTITION OF entries_high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE documents (LIKE accounts INCLUDING ALL);
CREATE TABLE archive (LIKE accounts INCLUDING ALL);

-- Each change to those adds a line in its own transaction.  So under any one snapshot,
-- and under no mixture of two, the lines add up to the tables.
CREATE TABLE ledger (id serial PRIMARY KEY, name text, rows int, keys bigint, contents bigint);
