-- Prints what amcheck and pg_visibility find wrong with :table, or with every user table
-- if that is empty. Rolls back, so as to leave the database as it was.
BEGIN;
SET LOCAL client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS amcheck;
CREATE EXTENSION IF NOT EXISTS pg_visibility;

CREATE TEMP TABLE heaps AS
WITH RECURSIVE tree(oid) AS (
    SELECT oid FROM pg_class
    WHERE CASE WHEN :'table' = ''
               THEN relnamespace::regnamespace::text !~ '^(pg_.*|information_schema|bulkload.*)$'
               ELSE oid = nullif(:'table', '')::regclass END
    UNION
    SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid)
SELECT heap::regclass
FROM tree JOIN pg_class USING (oid), unnest(ARRAY[oid, reltoastrelid]) AS heap
WHERE relkind = 'r' AND heap <> 0;

SELECT heap, blkno, offnum, msg FROM heaps, verify_heapam(heap, check_toast => true) LIMIT 10;
SELECT heap, t_ctid, 'not frozen' FROM heaps, pg_check_frozen(heap) LIMIT 10;
SELECT heap, t_ctid, 'not visible' FROM heaps, pg_check_visible(heap) LIMIT 10;
SELECT heap, blkno, 'all-visible only in the map'
FROM heaps, pg_visibility(heap)
WHERE all_visible AND NOT pd_all_visible LIMIT 10;

SELECT bt_index_parent_check(indexrelid, heapallindexed => true)
FROM heaps JOIN pg_index ON indrelid = heap JOIN pg_class ON oid = indexrelid
WHERE indisvalid AND relam = (SELECT oid FROM pg_am WHERE amname = 'btree') \g /dev/null
ROLLBACK;
