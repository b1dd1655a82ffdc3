#!/usr/bin/env bash
# Times the compilation of the short example against a program with one Eigen product. Arguments go to the compiler.

set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
read -ra eigen <<<"$(pkg-config --cflags eigen3 2>/dev/null || echo -I/usr/include/eigen3)"

cat >"$scratch/eigen.cpp" <<'END'
#include <Eigen/Core>
int main(int n, char**) {
  const Eigen::MatrixXf a = Eigen::MatrixXf::Ones(n, n);
  const Eigen::MatrixXf product = a * a;
  return static_cast<int>(product(0, 0));
}
END

TIMEFORMAT=%R
for _ in 1 2 3; do
  for source in "$scratch/eigen.cpp" examples/own_policies.cpp; do
    { time "${CXX:-g++}" -std=c++20 -O2 -w "$@" -Iinclude -Ibackends "${eigen[@]}" "$source" -o "$scratch/program"; } \
      2>>"$scratch/$(basename "$source").seconds"
  done
done
best() { sort -n "$scratch/$1.seconds" | head -n 1; }
awk -v eigen="$(best eigen.cpp)" -v ours="$(best own_policies.cpp)" \
  'BEGIN { printf "Eigen %.2f s, the example %.2f s: %.2fx\n", eigen, ours, ours / eigen }'
