#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdio>

#include "attn/cuda/cuda.hpp"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  if (!attn::Cuda::available()) {
    std::puts("skipped: there is no GPU of sm_80 or later");
    return kSkipped;
  }
  return doctest::Context(argc, argv).run();
}
