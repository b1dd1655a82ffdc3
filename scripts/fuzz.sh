#!/usr/bin/env bash
# Usage: fuzz.sh SECONDS READER...
#
# Fuzzes each reader for that long, and fails if any has a finding. The corpus in build/fuzz grows from run to run.

source "$(dirname "$0")/common.sh"

seconds="$1"
shift
# Each input goes through a file.
if [[ -z "${TMPDIR:-}" && -w /dev/shm ]]; then export TMPDIR=/dev/shm; fi
export UBSAN_OPTIONS="${UBSAN_OPTIONS:-print_stacktrace=1}"

mkdir -p build/fuzz/findings
failed=""
for reader in "$@"; do
  corpus="build/fuzz/corpus/$reader"
  log="build/fuzz/$reader.log"
  say "fuzzing $reader for $seconds seconds; see $log"
  if build/fuzz/bin/attn-fuzz --reader="$reader" --seed-into="$corpus" "$corpus" -max_total_time="$seconds" \
    -max_len=16384 -timeout=20 -malloc_limit_mb=1024 -artifact_prefix="build/fuzz/findings/$reader-" 2>"$log"; then
    tail -n 1 "$log"
  else
    tail -n 60 "$log"
    failed+=" $reader"
  fi
done
[[ -z "$failed" ]] || die "build/fuzz/findings has inputs that break:$failed"
