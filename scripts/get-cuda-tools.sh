#!/usr/bin/env bash
# Where there is nvcc, puts CUTLASS's headers, cuobjdump and nvdisasm into build/deps, from cuda-tools.txt.
# Only a few tests need them, so a failure here skips those and stops nothing.

source "$(dirname "$0")/common.sh"

have "${CUDACXX:-nvcc}" || exit 0
installed="$prefix/cuda-tools.txt"
if cmp -s scripts/cuda-tools.txt "$installed"; then exit 0; fi

tools="CUTLASS's headers, cuobjdump and nvdisasm"
give_up() {
  say "$1. Tests that find no other copy will be skipped"
  exit 0
}
[[ "${ATTN_DEPS:-}" != none ]] || give_up "not getting $tools, since ATTN_DEPS is none"

work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
options=(--quiet --disable-pip-version-check --retries 1 --timeout 30 --no-deps --only-binary :all:)
[[ -z "${ATTN_MIRROR:-}" ]] || options+=(--no-index --find-links "$ATTN_MIRROR")

say "getting $tools (12 MB) with pip, into build/deps"
{
  python3 -m venv "$work/venv" &&
    "$work/venv/bin/pip" install "${options[@]}" --no-compile --target "$work/wheels" \
      --require-hashes -r scripts/cuda-tools.txt
} || give_up "could not get $tools"

mkdir -p "$prefix/bin" "$prefix/include"
install "$work"/wheels/nvidia/cu*/bin/{cuobjdump,nvdisasm} "$prefix/bin"
rm -rf "$prefix"/include/{cute,cutlass}
cp -R "$work"/wheels/cutlass_library/source/include/{cute,cutlass} "$prefix/include"
cp scripts/cuda-tools.txt "$installed"
