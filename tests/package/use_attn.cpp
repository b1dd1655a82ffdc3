#include <attn/attn.hpp>
#include <cmath>
#include <cstdio>

int main() {
  // Zero queries weigh the visible keys equally, so the causal outputs are the running means 2 and 4.
  const attn::Tensor<float> q({1, 1, 2, 1});
  attn::Tensor<float> v({1, 1, 2, 1});
  v(0, 0, 0, 0) = 2;
  v(0, 0, 1, 0) = 6;
  const auto result = attn::attend(attn::Cpu{}, attn::spec().mask(attn::mask::Causal{}), q, q, v);
  const float first = result.out(0, 0, 0, 0);
  const float second = result.out(0, 0, 1, 0);
  std::printf("got %g and %g; expected 2 and 4\n", first, second);
  return std::abs(first - 2) < 1e-5F && std::abs(second - 4) < 1e-5F ? 0 : 1;
}
