#include <doctest/doctest.h>

#include "support/tensors.hpp"

attn::Tensor<float> attend_portably(const attn::Tensor<float>& x);
attn::Tensor<float> attend_natively(const attn::Tensor<float>& x);

TEST_CASE("files with different instruction sets each get their own kernels, which agree but for rounding") {
  const auto x = noise({1, 2, 200, 64}, 1, 0.5F);
  const auto portable = attend_portably(x);
  const auto native = attend_natively(x);
  CHECK(max_gap(portable, native) < 2e-6);
  CHECK_FALSE(same_bits(portable, native));
}
