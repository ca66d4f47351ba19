# shellcheck shell=bash
# Throw-away servers for scripts that run inside a sandbox, which stops them.

set -euo pipefail
export PGHOST=127.0.0.1 PGUSER=postgres PGDATABASE=postgres

free_port() {
	perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1)->sockport'
}

# start_server DIRECTORY PORT [SETTING]...
start_server() {
	local data=$1 port=$2 log=log/${1##*/}.log
	shift 2
	[[ -d $data ]] || initdb -D "$data" -U postgres -A trust -E UTF8 --no-sync >/dev/null
	printf '%s\n' "port = $port" "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" "$@" \
		>"$data/postgresql.auto.conf"
	pg_ctl start -s -w -t 600 -D "$data" -l "$log" || { tail "$log" >&2; return 1; }
}
