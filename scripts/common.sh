# Sourced by the other scripts, which also run on macOS's bash 3.2.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

prefix="$PWD/build/deps"
export PATH="$prefix/bin:$PATH"
: "${JOBS:=$(getconf _NPROCESSORS_ONLN)}"
unset MAKEFLAGS MFLAGS

say() { echo "attn: $*" >&2; }
die() {
  say "$@"
  exit 1
}
have() { command -v "$1" >/dev/null; }
