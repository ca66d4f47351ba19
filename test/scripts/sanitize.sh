# shellcheck shell=bash
# SANITIZE=1 builds bulkload with AddressSanitizer and UBSan, and has the sandbox's servers
# run them in every process. A report ends its process, and goes to the server's log.

# install_with_sanitizers DESTDIR BINDIR
install_with_sanitizers() {
	local bin=$2
	COPT="${COPT-} -g -O1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all" \
		build -f test/sanitize/sanitize.mk install DESTDIR="$1"

	# The sanitizer must be there when the server starts. The server frees nothing at exit,
	# and measures the depth of its stack by the addresses of local variables.
	mv "$bin"/postgres{,.real}
	cat >"$bin/postgres" <<-EOF
		#!/bin/bash
		export LD_PRELOAD='$(gcc -print-file-name=libasan.so) $("$bin/pg_config" --pkglibdir)/bulkload_sanitize_first.so'
		export ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:quarantine_size_mb=32:abort_on_error=1
		export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
		exec -a "\$0" "\$0.real" "\$@"
	EOF
	chmod 755 "$bin/postgres"

	# mysql_fdw opens its client library in a way that the sanitizer refuses, so skip its tests.
	rm -f "$("$bin/pg_config" --sharedir)/extension/mysql_fdw.control"
}

# Prints the reports in a sandbox's logs, and fails if there is none. A test may well pass
# in spite of one, since a job survives the death of any process.
show_sanitizer_reports() {
	(cd "$1" && grep -raE -m 2 -A 25 'ERROR: AddressSanitizer|: runtime error: ' log) | cut -c 1-300
}
