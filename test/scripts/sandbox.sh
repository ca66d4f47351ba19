# shellcheck shell=bash
# A sandbox is a temporary directory with a private copy of PostgreSQL, bulkload installed
# into that, and a copy of the tests. It needs nothing from the checkout, which the
# servers' user may be unable to read. On exit its servers stop, its logs move to log/,
# and it is removed.

# PostgreSQL refuses to run as root.
as_server_user=()
((EUID != 0)) || as_server_user=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)

give_to_server_user() { ((EUID != 0)) || chown -hR nobody: "$@"; }

copy_is_relocated() { [[ $("$sandbox_bin/pg_config" --pkglibdir) == "$sandbox"/* ]]; }

copy_postgres() {
	# PostgreSQL finds its files relative to its programs, so keep their layout.
	"$PG_CONFIG" --bindir --pkglibdir --sharedir | xargs -d '\n' cp -R --parents -t "$sandbox/install"
	find "$sandbox/install"{"$("$PG_CONFIG" --pkglibdir)","$("$PG_CONFIG" --sharedir)"} \
		-name 'bulkload*' ! -type d -delete
	! copy_is_relocated || return 0

	# conda's programs do not, but leave room after each built-in path for a longer one.
	ROOT=$sandbox/install LIB=$("$PG_CONFIG" --pkglibdir) SHARE=$("$PG_CONFIG" --sharedir) \
		perl -0777 -pi -e 'my $room = length $ENV{ROOT};
			s/(\Q$ENV{LIB}\E|\Q$ENV{SHARE}\E)\0{$room}(?=\0)/$ENV{ROOT}$1/g' \
		"$sandbox_bin"/{postgres,initdb,pg_config}
	copy_is_relocated || die "a copy of this PostgreSQL does not work from $sandbox"
}

install_into_sandbox() {
	sandbox_bin=$sandbox/install$("$PG_CONFIG" --bindir)
	copy_postgres
	say "building for $("$PG_CONFIG" --version)"
	if [[ ${SANITIZE-} == 1 ]]; then
		install_with_sanitizers "$sandbox/install" "$sandbox_bin"
	else
		build install DESTDIR="$sandbox/install"
	fi
}

# Lets the tests find another major version, with bulkload if that runs there.
add_other_postgres() {
	local own_config=$PG_CONFIG PG_CONFIG sandbox_bin=$sandbox_bin
	if (($1 != $(major_of "$own_config"))); then
		can_get_postgres "$1" || { say "no PostgreSQL $1; its tests will be skipped"; return; }
		PG_CONFIG=$(find_postgres "$1")
		sandbox_bin=$("$PG_CONFIG" --bindir)
		(($1 < 15)) || install_into_sandbox
	fi
	export "INSTALL_PATH_$1=${sandbox_bin%/*}"
}

open_sandbox() {
	sandbox=$(mktemp -d "$(realpath "${TMPDIR:-/tmp}")/bulkload.XXXXXX")
	cluster_dirs=("$sandbox")
	trap close_sandbox EXIT
	trap 'exit 130' INT TERM HUP

	mkdir "$sandbox"/{install,log,tmp,perl}
	install_into_sandbox

	local path
	for path in test sql expected docs README.md LICENSE; do
		[[ ! -e $path ]] || cp -R "$path" "$sandbox"
	done
	[[ ! -d build/tools ]] || cp -R build/tools/. "$sandbox_bin"
	[[ -z $(tap_modules) ]] || cp -R "$(tap_modules)/." "$sandbox/perl"
	give_to_server_user "$sandbox"
	"${as_server_user[@]}" test -x "$sandbox_bin/postgres" ||
		die "the servers' user cannot run programs in ${sandbox%/*}; set TMPDIR to another directory"
}

# Runs a command in the sandbox, where no variable leads libpq to the user's own servers.
in_sandbox() {
	local name status=0
	# A process group of its own lets close_sandbox end all that the command started.
	set -m
	(
		cd "$sandbox" || exit
		for name in ${!PG@} ${!LC_@} ${!XDG_@} LANGUAGE; do
			[[ $name == PG_TEST_* ]] || unset "$name"
		done
		export HOME=$sandbox TMPDIR=$sandbox/tmp PATH=$sandbox_bin:$PATH LANG=C.UTF-8
		exec "${as_server_user[@]}" "$@"
	) </dev/null &
	sandbox_group=$!
	set +m
	wait "$sandbox_group" || status=$?
	end_sandbox_group
	return "$status"
}

end_sandbox_group() {
	[[ -n ${sandbox_group-} ]] || return 0
	kill -- "-$sandbox_group" 2>/dev/null || true
	wait "$sandbox_group" 2>/dev/null || true
	sandbox_group=
}

close_sandbox() {
	trap '' INT TERM HUP
	set +e
	end_sandbox_group
	find "${cluster_dirs[@]}" -name postmaster.pid -printf '%h\n' | while read -r data; do
		"${as_server_user[@]}" "$sandbox_bin/pg_ctl" stop -D "$data" -m immediate &>/dev/null
	done
	mkdir -p log
	cp -R "$sandbox/log/." log
	rm -rf "$sandbox"
}
