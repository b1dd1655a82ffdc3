#!/usr/bin/env bash
# Usage: python-package.sh test | bench [ARGUMENTS...]
#
# Installs the Python package as a user would, from a git URL into a new environment outside the checkout, and
# runs pytest or the benchmark there. PyTorch and transformers are borrowed from build/peers/venv, or from the
# interpreter that PEERS_PYTHON names. With CI=true the tests do without them, and without optimisation.

source "$(dirname "$0")/common.sh"

mode="${1:-}"
[[ "$mode" == test || "$mode" == bench ]] || die "python-package.sh got '$mode'; expected test or bench"
shift

work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
export CMAKE_BUILD_PARALLEL_LEVEL="$JOBS" PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH

peers="${PEERS_PYTHON:-}"
if [[ "$mode" == test && "${CI:-}" == true ]]; then
  export ATTN_QUICK_BUILD=ON
elif [[ -z "$peers" ]]; then
  peers="$PWD/build/peers/venv/bin/python"
  say "installing PyTorch and transformers into build/peers/venv, unless they are there"
  [[ -x "$peers" ]] || python3 -m venv build/peers/venv
  grep -E '^(numpy|torch|transformers)==' bench/peers/packages.txt | xargs "$peers" -m pip install --quiet
fi

scripts/git-snapshot.sh "$work/attn.git"

say "building the Python package"
"${peers:-python3}" -m venv "$work/venv"
python="$work/venv/bin/python"
"$python" -m pip install --quiet --no-compile "git+file://$work/attn.git" pytest nanobind scikit-build-core

if [[ -n "$peers" ]]; then
  find_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
  "$peers" -c "$find_packages" >"$("$python" -c "$find_packages")/peers.pth"
fi

if [[ "$mode" == test ]]; then
  # On a busy machine, threads that spin make PyTorch's small operations crawl.
  OMP_WAIT_POLICY=passive "$python" -m pytest --quiet -rs "$@"
else
  "$python" -B bench/torch_training.py "$@"
fi
