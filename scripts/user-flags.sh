# Sourced by the scripts that compile as a user does, without CMake. They get a folder `work`, removed at the end.
# shellcheck shell=bash disable=SC2034

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT

# With -isystem, the compiler would keep quiet about attn's headers.
user_flags=(-std=c++20 -Wall -Wextra -Wpedantic -Wconversion -Werror -Iinclude -Ibackends -isystem "$prefix/include")
system_eigen="$(PKG_CONFIG_PATH="$prefix/share/pkgconfig:${PKG_CONFIG_PATH:-}" pkg-config --cflags-only-I eigen3)"
system_eigen="${system_eigen#-I}"
system_eigen="${system_eigen% }"
if [[ "$(uname -m)" == x86_64 ]]; then native=-march=native; else native=-mcpu=native; fi
