# shellcheck shell=bash
# Installs missing Debian packages without creating, starting or restarting a server.

installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

apt_get() {
	as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
		apt-get -qq -o DPkg::Lock::Timeout=300 --no-install-recommends --no-remove "$@" >/dev/null
}

# Gets apt ready, or tells the user to install the given packages.
prepare_apt() {
	[[ -z ${apt_is_ready-} ]] || return 0
	local advice="as root, run: apt-get install --no-install-recommends $*"
	((EUID == 0)) || { have sudo && sudo true; } || die "packages are missing; $advice"
	apt_get update || say "could not update the package lists; using the old ones"
	apt_is_ready=1
}

# Installs those of the packages that are missing. Without apt, that is left to the user.
need_packages() {
	have apt-get || return 0
	local package missing=()
	for package; do installed "$package" || missing+=("$package"); done
	((${#missing[@]})) || return 0

	prepare_apt "${missing[@]}"
	if apt-get -s --no-install-recommends install "${missing[@]}" |
		grep -E '^Inst (postgresql-[0-9]+|mariadb-server) \['; then
		die "that upgrade would restart your server; when it suits you, run: apt-get install ${missing[*]}"
	fi
	say "installing ${missing[*]}"
	without_main_cluster apt_get install "${missing[@]}"
}

# A PostgreSQL server package creates and starts a cluster unless told not to.
without_main_cluster() (
	setting=/etc/postgresql-common/createcluster.d/bulkload.conf
	trap 'as_root rm -f "$setting"' EXIT
	as_root mkdir -p "${setting%/*}"
	echo 'create_main_cluster = false' | as_root tee "$setting" >/dev/null
	"$@"
)

# PgBouncer's package enables a service, so take just the program, into build/tools.
need_pgbouncer() {
	have apt-get && ! have pgbouncer && [[ ! -x build/tools/pgbouncer ]] || return 0
	prepare_apt pgbouncer
	say "unpacking pgbouncer"
	local dir
	dir=$(mktemp -d)
	(cd "$dir" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download pgbouncer)
	apt_get satisfy "$(dpkg-deb -f "$dir"/*.deb Depends)"
	dpkg-deb -x "$dir"/*.deb "$dir"
	install -D "$dir/usr/sbin/pgbouncer" build/tools/pgbouncer
	rm -r "$dir"
}

# The major version that this distribution would install, if apt knows it yet.
distribution_major() {
	apt-cache depends postgresql 2>/dev/null | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p' || true
}

major_of() { "$1" --version | sed 's/^[^0-9]*\([0-9]*\).*/\1/'; }

# Makes a directory for us alone to write, at a name that others can guess.
claim_directory() {
	mkdir -m 755 "$1" 2>/dev/null || [[ -O $1 && ! -L $1 ]] || die "$1 is not ours"
}

debian_has_postgres() { installed "postgresql-$1" && installed "postgresql-server-dev-$1"; }

# Is there a way to get this major version?
can_get_postgres() {
	local given=PG_CONFIG_$1
	if [[ -v $given ]]; then [[ ${!given} ]]; else debian_has_postgres "$1" || have micromamba; fi
}

# Prints the pg_config of a major version: PG_CONFIG_<major>, or Debian's, or conda-forge's.
find_postgres() (
	given=PG_CONFIG_$1
	can_get_postgres "$1" || die "there is no PostgreSQL $1; install it or micromamba, or set $given"
	if [[ -v $given ]]; then
		[[ $(major_of "${!given}") == "$1" ]] || die "$given is not the pg_config of a PostgreSQL $1"
		echo "${!given}"
	elif debian_has_postgres "$1"; then
		echo "/usr/lib/postgresql/$1/bin/pg_config"
	else
		conda_postgres "$1"
	fi
)

conda_postgres() (
	# The servers' user has to read it, which it may be unable to do in the checkout.
	parent=$(realpath "${TMPDIR:-/tmp}")/bulkload-conda.$EUID
	claim_directory "$parent"
	exec 9<"$parent"
	flock 9
	if [[ ! -e $parent/$1/complete ]]; then
		say "installing PostgreSQL $1 from conda-forge in $parent/$1"
		umask 022
		rm -rf "${parent:?}/$1"
		micromamba create -q -y -p "$parent/$1" --override-channels -c conda-forge "postgresql=$1" >&2 ||
			die "micromamba could not install PostgreSQL $1"
		touch "$parent/$1/complete"
	fi
	echo "$parent/$1/bin/pg_config"
)

# Sets PG_CONFIG, and installs that PostgreSQL, a compiler and the given packages.
# In their names NN stands for the major version; those are for Debian's PostgreSQL only.
need_postgres() {
	local major bindir package wanted=()
	set -- gcc libc6-dev liblz4-dev libzstd-dev libicu-dev libkrb5-dev perl \
		postgresql-NN postgresql-server-dev-NN "$@"

	if have "${PG_CONFIG:-pg_config}"; then
		bindir=$("${PG_CONFIG:-pg_config}" --bindir)
		major=$(major_of "${PG_CONFIG:-pg_config}")
	else
		[[ -z ${PG_CONFIG-} ]] || die "PG_CONFIG names no program: $PG_CONFIG"
		have apt-get || die "install PostgreSQL 15 or later with its headers, and set PG_CONFIG"
		[[ $(distribution_major) ]] || prepare_apt "$@" "(NN is PostgreSQL's major version)"
		major=$(distribution_major)
		bindir=/usr/lib/postgresql/$major/bin
	fi
	((major >= 15)) || die "PostgreSQL $major is too old; install 15 or later, and set PG_CONFIG"

	for package; do
		if [[ $package != *NN* || $bindir == /usr/lib/postgresql/* ]]; then
			wanted+=("${package/NN/$major}")
		fi
	done
	need_packages "${wanted[@]}"
	PG_CONFIG=$bindir/pg_config
}

# What the TAP tests use. Every PostgreSQL client package has the Perl modules, which
# some other builds lack. MariaDB's core packages have no service.
need_test_tools() {
	need_postgres libipc-run-perl msmtp mariadb-server-core mariadb-client-core \
		postgresql-NN-mysql-fdw postgresql-NN-cron
	[[ $(tap_modules) ]] || need_packages postgresql-client
	need_pgbouncer
}

tap_modules() {
	local dir
	for dir in "$(dirname "$("$PG_CONFIG" --pgxs)")/../test/perl" /usr/lib/postgresql/*/lib/pgxs/src/test/perl; do
		[[ ! -f $dir/PostgreSQL/Test/Cluster.pm ]] || { echo "$dir"; return; }
	done
}
