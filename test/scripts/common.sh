# shellcheck shell=bash
# The start of every script that make calls. The current directory is the checkout.

set -euo pipefail
shopt -s nullglob

# Our own calls of make are not part of the one that called us.
unset MAKEFLAGS MAKELEVEL MFLAGS

say() { echo "== $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }
short_hash() { md5sum <<<"$*" | cut -c1-8; }

# Daemons that the tests run live outside an ordinary user's path.
PATH=$PATH:/usr/sbin:/sbin

. test/scripts/packages.sh
. test/scripts/build.sh
. test/scripts/sandbox.sh
. test/scripts/sanitize.sh
