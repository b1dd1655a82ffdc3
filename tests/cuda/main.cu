#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdio>

#include "attn/cuda/cuda.hpp"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  doctest::Context tests(argc, argv);
  if (attn::Cuda::available()) return tests.run();
  std::puts("skipped: there is no GPU of sm_80 or later, so only the host code is tested");
  tests.addFilter("test-suite", "host");
  return tests.run() == 0 ? kSkipped : 1;
}
