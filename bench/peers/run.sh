#!/usr/bin/env bash
# Usage: run.sh [ARGUMENTS...]
#
# Installs the peers into build/peers/venv, unless PEERS_PYTHON names an interpreter that has them, and runs
# the comparison. `make bench-peers` builds attn's libraries first.

set -euo pipefail
here="$(cd "$(dirname "$0")" && pwd)"
venv="$here/../../build/peers/venv"

install_peers() {
  [[ -x "$venv/bin/pip" ]] || python3 -m venv "$venv"
  touch "$venv/installed.txt"
  # llama.cpp is compiled here, for this CPU alone.
  export CMAKE_ARGS="-DGGML_NATIVE=ON -DGGML_METAL=OFF -DLLAVA_BUILD=OFF"
  export CMAKE_BUILD_PARALLEL_LEVEL="${JOBS:-$(getconf _NPROCESSORS_ONLN)}"
  while read -r -a line; do
    grep -qxF -- "${line[*]}" "$venv/installed.txt" && continue
    echo "attn: installing ${line[*]} into build/peers/venv" >&2
    if "$venv/bin/pip" install --quiet --disable-pip-version-check "${line[@]}" </dev/null; then
      echo "${line[*]}" >>"$venv/installed.txt"
    else
      echo "attn: that failed; going on without it" >&2
    fi
  done < <(grep -v '^#' "$here/packages.txt")
}

[[ -n "${PEERS_PYTHON:-}" ]] || install_peers
# numpy's own threads only work out the expected results, and would spin afterwards.
OPENBLAS_THREAD_TIMEOUT=4 PYTHONPATH="$here/.." exec "${PEERS_PYTHON:-$venv/bin/python}" -B -m peers "$@"
