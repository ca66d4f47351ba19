#!/bin/bash
# One way to begin with bulkload, in the fresh Debian root that make test-install provides.
# The commands and the SQL come from the README.
set -euxo pipefail

# Prints the README's first block in a language, under a heading.
example() { sed -n "/^## $1/,\$p" /srv/README.md | sed -n "/^\`\`\`$2/,/^\`\`\`\$/{/^\`\`\`\$/q;/^\`/!p}"; }

as_user() { su - newcomer -c "set -e; [ ! -d bulkload ] || cd bulkload; $1"; }
sql() { (cd / && sudo -u postgres psql -X -At -v ON_ERROR_STOP=1 -d "$@"); }

prepare_system() {
	printf '%s\n' 'APT::Get::Assume-Yes "true";' 'APT::Install-Recommends "false";' >/etc/apt/apt.conf.d/unattended
	echo 'debconf debconf/frontend select Noninteractive' | debconf-set-selections
	printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
	useradd --create-home --shell /bin/bash newcomer
	echo 'newcomer ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/newcomer
	apt-get update
}

unpack_archive() {
	apt-get install unzip
	as_user 'unzip -q /srv/bulkload.zip && mv bulkload-* bulkload'
}

# Debian's server as it comes, but on a port that the host leaves free.
install_server() {
	apt-get install postgresql
	major=$(ls /usr/lib/postgresql)
	port=$(perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 1)->sockport')
	pg_conftool set port "$port"
}

# Suits the README to this release and this server, whose database "source" plays db1.
localized() {
	example "$@" | sed "s/-15\b/-$major/; s/host 'db1', dbname 'shop'/host '127.0.0.1', port '$port', dbname 'source'/"
}

load_and_schedule() {
	pg_conftool set shared_preload_libraries bulkload
	service postgresql restart
	sql postgres -c 'CREATE DATABASE source' -c 'CREATE DATABASE shop' -c 'CREATE ROLE ann LOGIN' \
		-c "CREATE ROLE reader LOGIN PASSWORD '...' IN ROLE pg_read_all_data"
	sql source -c 'CREATE TABLE prices AS SELECT i AS item, i * 0.5 AS price FROM generate_series(1, 100000) i'

	localized 'Install' sql | sql shop
	[[ $(sql shop -c 'TABLE prices ORDER BY 1' | md5sum) == $(sql source -c 'TABLE prices ORDER BY 1' | md5sum) ]]
	localized 'Hand it' sql | sed 's/^-- As ann:/SET ROLE ann;/' | sql shop

	apt-get install "postgresql-$major-cron"
	example 'Schedule' ini >>"/etc/postgresql/$major/main/postgresql.conf"
	service postgresql restart
	example 'Schedule' sql | sed "s/^SELECT cron/SET ROLE ann; &/; s/'0 2 \* \* \*'/'@reboot'/" | sql shop
	sql source -c 'DELETE FROM prices WHERE item > 10'
	service postgresql restart
	for _ in {1..600}; do
		[[ $(sql shop -c 'SELECT count(*) FROM prices') != 10 ]] || return 0
		sleep 0.1
	done
	return 1
}

prepare_system
case $1 in
	clone)
		install_server
		apt-get install git
		chown -R newcomer: /srv/bulkload.git
		as_user 'git clone file:///srv/bulkload.git'
		as_user "$(localized 'Install' sh)"
		load_and_schedule
		;;
	archive)
		install_server
		unpack_archive
		as_user "$(localized 'Install' sh)"
		load_and_schedule
		;;
	deb)
		install_server
		unpack_archive
		apt-get install make
		as_user 'make deb && sudo apt-get install ./build/postgresql-*-bulkload_*.deb'
		load_and_schedule
		;;
	demo | test)
		unpack_archive
		apt-get install make
		as_user "make $1"
		;;
	*)
		echo "there is no way called $1" >&2
		exit 1
		;;
esac
set +x
echo "$1: ok"
