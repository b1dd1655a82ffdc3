#!/usr/bin/env bash
# Compiles each header alone, and without a warning. Those of the CUDA backend find the emulator's runtime.

source "$(dirname "$0")/user-flags.sh"

have mpicxx || die "attn/mpi's headers need MPI, and there is no mpicxx on the PATH"
mpi_header="$(mpicxx -E -x c++ - <<<'#include <mpi.h>' | awk -F '"' '/\/mpi\.h"/ && !found++ { print $2 }')"

# shellcheck disable=SC2086  # CXX may be several words, as in "ccache g++"
python3 -B scripts/check_headers.py "$work" "$JOBS" ${CXX:-c++} -Itests/emulator/include "${user_flags[@]}" \
  -isystem "$system_eigen" -isystem "$(dirname "$mpi_header")" -DOMPI_SKIP_MPICXX -fopenmp "$native"
