# shellcheck shell=bash
# SANITIZE=1 builds bulkload with AddressSanitizer and UBSan, for a sandbox whose servers
# run it in all their processes. A report ends its process, and goes to the server's log.

sanitizing() { [[ ${SANITIZE-} == 1 ]]; }

install_with_sanitizers() {
	COPT="${COPT-} -g -O1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all" \
		build -f test/sanitize/sanitize.mk "$@"

	# The sanitizer must be there when the server starts. The server frees nothing at exit,
	# and measures the depth of its stack by the addresses of local variables.
	mv "$sandbox_bin"/postgres{,.real}
	cat >"$sandbox_bin/postgres" <<-EOF
		#!/bin/bash
		export LD_PRELOAD='$(gcc -print-file-name=libasan.so) $("$sandbox_bin/pg_config" --pkglibdir)/bulkload_sanitize_first.so'
		export ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:quarantine_size_mb=32:abort_on_error=1
		export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
		exec -a "\$0" "\$0.real" "\$@"
	EOF
	chmod 755 "$sandbox_bin/postgres"

	# mysql_fdw opens its client library in a way that the sanitizer refuses, so skip its tests.
	rm -f "$("$sandbox_bin/pg_config" --sharedir)/extension/mysql_fdw.control"
}

# Prints the reports so far, and fails if there is none. A test may well pass in spite
# of one, since a job survives the death of any process.
show_sanitizer_reports() {
	(cd "$sandbox" && grep -raE -m 2 -A 25 'ERROR: AddressSanitizer|: runtime error: ' log) | cut -c 1-300
}
