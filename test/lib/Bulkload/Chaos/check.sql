-- Prints what is wrong with the target after :job, which ran in :mode, should have set
-- :bad_rows aside, and should have seen at least :lines of the ledger.
SELECT :'mode' = 'delete' AS deletes, :'mode' IN ('copy', 'replace') AS publishes \gset

CREATE TEMP VIEW all_rows AS
SELECT 'accounts' AS name, * FROM accounts UNION ALL SELECT 'entries', * FROM entries UNION ALL
SELECT 'documents', * FROM documents UNION ALL SELECT 'archive', * FROM archive;

CREATE TEMP VIEW rejected AS
SELECT (row_data ->> 'id')::int AS id FROM bulkload.rejects WHERE job_id = :job;

-- The lines and rows that the job saw.  A delete shows them by the gaps that it leaves.
\if :deletes
    CREATE TEMP VIEW seen_lines AS SELECT * FROM legacy.ledger s WHERE NOT EXISTS (SELECT FROM ledger WHERE id = s.id);
    CREATE TEMP VIEW seen_rows AS
    SELECT name, id, NULL::bigint AS contents
    FROM (SELECT name, generate_series(1, most) AS id FROM chaos.shapes EXCEPT SELECT name, id FROM all_rows) r;
\else
    CREATE TEMP VIEW seen_lines AS TABLE ledger;
    CREATE TEMP VIEW seen_rows AS
    SELECT name, id, chaos.checksum(id, account, amount, body) AS contents FROM all_rows WHERE id > 0
    UNION ALL
    SELECT 'archive', id, chaos.checksum(id, account, amount, body) FROM rejected JOIN legacy.archive USING (id);
\endif

SELECT 'not one snapshot', name, booked, loaded
FROM (SELECT name, sum(rows) AS rows, sum(keys) AS keys, sum(contents) FILTER (WHERE NOT :'deletes') AS contents
      FROM seen_lines GROUP BY name) booked
FULL JOIN (SELECT name, count(*)::numeric AS rows, sum(hashint4(id))::numeric AS keys, sum(contents) AS contents
           FROM seen_rows GROUP BY name) loaded USING (name)
WHERE booked::text IS DISTINCT FROM loaded::text;

SELECT 'the snapshot is too old', count(*) FROM seen_lines HAVING count(*) < :lines;

SELECT 'wrong rejects', array_agg(id ORDER BY id) FROM rejected
HAVING count(*) <> :bad_rows OR count(DISTINCT id) <> :bad_rows;

SELECT 'broken foreign key', name, id FROM all_rows r
WHERE account NOT IN (SELECT id FROM accounts) AND (name = 'entries' OR :bad_rows > 0) LIMIT 5;
SELECT 'broken check', id FROM archive WHERE amount < 0 AND :bad_rows > 0;
SELECT 'not valid', conname FROM pg_constraint WHERE NOT convalidated;
SELECT 'not valid', indexrelid::regclass FROM pg_index WHERE NOT indisvalid;

\if :publishes
    SELECT 'a trigger fired, or a reader objected', * FROM chaos.audit LIMIT 5;
\else
    SELECT 'applied more than once', name, id FROM chaos.audit GROUP BY name, id HAVING count(*) > 1 LIMIT 5;

    SELECT 'counts differ from the triggers''', target, rows_inserted, rows_updated, rows_deleted, fired
    FROM bulkload.tables JOIN chaos.shapes s ON s.name = target,
         LATERAL (SELECT count(*) FILTER (WHERE operation = 'INSERT'), count(*) FILTER (WHERE operation = 'UPDATE'),
                         count(*) FILTER (WHERE operation = 'DELETE')
                  FROM chaos.audit WHERE name = s.name) fired
    WHERE job_id = :job AND ROW(rows_inserted, rows_updated, rows_deleted)::text <> fired::text;

    SELECT 'not every row was applied', target, rows_loaded, rows_inserted, rows_updated, rows_deleted
    FROM bulkload.tables
    WHERE job_id = :job AND :'mode' <> 'upsert'
      AND rows_inserted + rows_updated + rows_deleted <>
          CASE target WHEN 'ledger' THEN (SELECT count(*) FROM seen_lines)
                      ELSE (SELECT count(*) FROM seen_rows WHERE name = target) - rows_rejected END;

    SELECT 'another session''s writes are lost', sum(touches) FROM all_rows
    HAVING NOT :'deletes' AND sum(touches) <> (SELECT count(*) FROM chaos.touches);
\endif
