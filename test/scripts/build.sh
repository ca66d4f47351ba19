# shellcheck shell=bash
# Builds incrementally under build/, in one directory for each PostgreSQL and COPT.

# Mirrors the sources. VPATH will not do: it would pick up the objects of a plain make.
copy_sources() {
	local file
	for file in "$1"/src/*.[ch] "$1"/src/*/*.[ch] "$1"/test/fuzz/*.[ch] "$1"/*.sql; do
		[[ -e ${file#"$1"/} ]] || rm -f "$file" "$1/bulkload.so"
	done
	for file in Makefile *.control bulkload--*.sql src/*.map src/*.[ch] src/*/*.[ch] test/{fuzz,sanitize}/*; do
		cmp -s "$file" "$1/$file" || install -D -m 644 "$file" "$1/$file"
	done
}

# Prints makefile lines for a PostgreSQL that was built with another compiler and libc,
# as conda-forge's are.
adapt_toolchain() {
	local cc flag
	read -r cc _ < <("$PG_CONFIG" --cc)
	! have "$cc" || return 0

	echo 'CC = gcc'
	for flag in $("$PG_CONFIG" --cflags); do
		if [[ $flag == -W* ]] && ! gcc "$flag" -E - </dev/null &>/dev/null; then
			echo "override CFLAGS := \$(filter-out $flag,\$(CFLAGS))"
		fi
	done
	[[ -e /usr/include/xlocale.h ]] || echo '#include <locale.h>' >"$1/xlocale.h"
}

# Runs make, with the given arguments, on an up-to-date copy of the sources.
build() (
	dir=build/$(short_hash "$("$PG_CONFIG")" "${COPT-}")
	mkdir -p "$dir"
	exec 9>"$dir/lock"
	flock 9

	cmp -s Makefile "$dir/Makefile" || rm -rf "$dir/src"
	copy_sources "$dir"
	[[ -e $dir/toolchain.mk ]] || adapt_toolchain "$dir" >"$dir/toolchain.mk"
	make -s -C "$dir" -f Makefile -f toolchain.mk -j "$(nproc)" PG_CONFIG="$PG_CONFIG" "$@"
)
