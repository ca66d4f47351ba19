#!/bin/bash
# Starts the servers, the source in the given directory, and runs the benchmark.
# MariaDB, if it is needed, goes beside the source.
. test/scripts/servers.sh

# Autovacuum would start in the middle of some timings and not of others.
settings=(
	"shared_buffers = 1GB" "maintenance_work_mem = 256MB" "autovacuum = off"
	"max_wal_size = 16GB" "checkpoint_timeout = 1h" "max_locks_per_transaction = 512"
)

source_port=$(free_port)
start_server "$1" "$source_port" "${settings[@]}" "wal_level = minimal" "max_wal_senders = 0"

settings+=("min_wal_size = 4GB")
preload=bulkload
shard_ports=()
if [[ ${SUITES:-shards} == *shards* ]]; then
	if [[ -e $(pg_config --sharedir)/extension/citus.control ]]; then
		preload="citus, $preload"
		settings+=(
			"max_prepared_transactions = 100" "max_worker_processes = 16"
			"citus.enable_statistics_collection = off" "citus.node_conninfo = 'sslmode=disable'"
		)
	fi
	for shard in shard0 shard1; do
		shard_ports+=("$(free_port)")
		start_server "$shard" "${shard_ports[-1]}" "${settings[@]}" "shared_preload_libraries = '$preload'"
	done
fi

target_port=$(free_port)
start_server target "$target_port" "${settings[@]}" \
	"shared_preload_libraries = '$preload'" "bulkload.trusted_servers = 'old'"

status=0
perl -I test/bench -I test/lib test/bench/run.pl "$source_port" "$target_port" "${1%/*}" "$(free_port)" \
	"${shard_ports[@]}" || status=$?

# A source that is kept should not need recovery next time.
pg_ctl stop -s -D "$1" -m fast
exit "$status"
