-- append into a table without triggers or defaults still keeps indexes and constraints.
CALL start_afresh();

CALL on_source($$
    CREATE TABLE t (id int PRIMARY KEY, v text);
    INSERT INTO t SELECT i, CASE WHEN i % 500 = 0 THEN (SELECT string_agg(md5((i + j)::text), '')
                                                        FROM generate_series(1, 400) j)
                                 WHEN i <> 7 THEN i::text END
    FROM generate_series(1, 2000) i$$);
CALL import();
CREATE TABLE t (dropped int, id int PRIMARY KEY, v text);
ALTER TABLE t DROP dropped;
CREATE INDEX ON t (length(v)) WHERE id > 100;
CALL load($$'legacy.t', mode => 'append'$$);
SET enable_seqscan = off;
SELECT id FROM t WHERE length(v) > 4 AND id > 100 ORDER BY id;
RESET enable_seqscan;
SELECT same_rows('t');

-- One row each breaks NOT NULL, the CHECK, the key and the partition's bound.
CREATE TABLE whole (v text NOT NULL, id int PRIMARY KEY CHECK (id <> 900)) PARTITION BY RANGE (id);
CREATE TABLE part PARTITION OF whole FOR VALUES FROM (1) TO (2000);
INSERT INTO part VALUES ('old', 1200);
CALL load($$'legacy.t', mode => 'append', target => 'part', max_errors => 4$$);
SELECT row_data->'id' AS id FROM bulkload.rejects WHERE job_id = last_job() ORDER BY 1;
SELECT rows_inserted, (SELECT count(*) FROM part) FROM bulkload.tables WHERE job_id = last_job();

-- A check that reads its table sees each earlier row.
CREATE TABLE capped (id int, v text);
CREATE FUNCTION has_room() RETURNS boolean LANGUAGE plpgsql
AS 'BEGIN RETURN count(*) < 5 FROM public.capped; END';
ALTER TABLE capped ADD CHECK (has_room());
CALL load($$'legacy.t', mode => 'append', target => 'capped', filter => 'id <= 8', max_errors => 8$$);
SELECT count(*) FROM capped;
