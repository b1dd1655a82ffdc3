#include <doctest/doctest.h>

#include <string_view>

#include "support/tensors.hpp"

namespace portable {
std::string_view isa();
attn::Tensor<float> attend(const attn::Tensor<float>& x);
}  // namespace portable

namespace native {
std::string_view isa();
attn::Tensor<float> attend(const attn::Tensor<float>& x);
}  // namespace native

TEST_CASE("files with different instruction sets each get their own kernels, which agree but for rounding") {
  const auto x = noise({1, 2, 200, 64}, 1, 0.5F);
  CHECK(max_gap(portable::attend(x), native::attend(x)) < 2e-6);
  CHECK(same_bits(portable::attend(x), native::attend(x)) == (portable::isa() == native::isa()));
}
