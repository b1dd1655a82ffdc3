#!/usr/bin/env bash
# Usage: gpu-report.sh REPORT.md
#
# Builds for this machine's GPU, then gives bench/gpu/report.py what is left of GPU_REPORT_SECONDS.

source "$(dirname "$0")/common.sh"

report="${1:?usage: gpu-report.sh REPORT.md}"
: "${PYTHON:=python3}"
: "${GPU_REPORT_SECONDS:=510}"

[[ "$(nvidia-smi --list-gpus 2>/dev/null)" == *GPU\ 0:* ]] ||
  die "gpu-report: nvidia-smi shows no GPU; expected an NVIDIA GPU of sm_80 or later and its driver"
have "${CUDACXX:-nvcc}" || die "gpu-report: there is no nvcc on the PATH; expected CUDA 12 or later"

export CMAKE_PREFIX_PATH="$PWD/build/gpu-headers${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}"
scripts/get-dependencies.sh compiler cmake eigen doctest ||
  die "gpu-report: without a network, bring build/gpu-headers along; \`make gpu-headers\` gathers it"
# Unlike make, Ninja starts a program's sources while its libraries still compile.
if have ninja; then export CMAKE_GENERATOR="${CMAKE_GENERATOR:-Ninja}"; fi
cmake --preset gpu
MAKEFLAGS=--no-print-directory cmake --build --preset gpu --parallel "$JOBS"

say "gpu-report: the build took $SECONDS s"
exec "$PYTHON" -B -u bench/gpu/report.py build/gpu/bin "$report" --seconds $((GPU_REPORT_SECONDS - SECONDS))
