// A backend may round the weights to bf16 for the second product. The accuracy rule holds all the same.
#include <doctest/doctest.h>

#include <cstdint>
#include <utility>

#include "conformance/tolerance.hpp"
#include "support/tensors.hpp"

TEST_CASE(
    "bf16 prefill obeys the rule for flat and peaked weights, odd sizes, and values that share a sign") {
  using attn::bf16;
  for (const auto& [dim, keys] : {std::pair{3, 7}, {17, 99}, {32, 64}}) {
    for (const float spread : {0.05F, 1.0F, 30.0F}) {
      for (const float mean : {0.0F, 3.0F}) {
        check_against_reference(kCausal, noise<bf16>({1, 1, 64, dim}, 1, spread),
                                noise<bf16>({1, 1, keys, dim}, 2),
                                noise<bf16>({1, 1, keys, dim + 2}, 3, 1, mean));
      }
    }
  }
}
