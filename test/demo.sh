#!/bin/bash
# Loads the given number of rows from one new server into another. Run by make demo.
. test/scripts/servers.sh

rows=$1
run_sql() { psql -X -q -v ON_ERROR_STOP=1 -p "$@"; }

echo "== starting a source and a target"
source_port=$(free_port)
start_server source "$source_port" "fsync = off"
target_port=$(free_port)
start_server target "$target_port" "shared_preload_libraries = 'bulkload'" "max_wal_size = 4GB"

table='CREATE TABLE orders (id bigint NOT NULL, customer int, placed_at timestamptz, total numeric(10,2), note text)'

echo "== making $rows rows on the source"
run_sql "$source_port" -v rows="$rows" <<SQL
$table;
INSERT INTO orders
SELECT i, i % 50000, to_timestamp(1700000000 + i), i % 99991 * 0.01, 'order number ' || i
FROM (SELECT generate_series(1, :rows) AS i) AS series;
VACUUM ANALYZE orders;
SQL

echo "== on the target"
run_sql "$target_port" --echo-queries <<SQL
$table;
ALTER TABLE orders ADD PRIMARY KEY (id);
CREATE EXTENSION postgres_fdw;
CREATE EXTENSION bulkload;
CREATE SERVER old FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '$source_port', dbname 'postgres');
CREATE USER MAPPING FOR CURRENT_USER SERVER old OPTIONS (user 'postgres');
CREATE SCHEMA legacy;
IMPORT FOREIGN SCHEMA public FROM SERVER old INTO legacy;
\timing on
CALL bulkload_wait(bulkload_start('legacy.orders'));
\timing off
SELECT job_id, state, progress, rows_loaded, rows_per_sec FROM bulkload.jobs;
SQL

echo "== comparing"
digest="SELECT count(*) || ' rows, checksum ' || sum(hash_record_extended(orders, 0)) FROM orders"
on_source=$(run_sql "$source_port" -Atc "$digest")
on_target=$(run_sql "$target_port" -Atc "$digest")
echo "source: $on_source"
echo "target: $on_target"
[[ $on_source == "$on_target" ]] || { echo "error: the tables differ" >&2; exit 1; }
echo "The tables are identical."
