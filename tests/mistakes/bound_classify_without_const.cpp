// Error: classify must be .*mind the const
#include "attn/core/spec.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/ops/attend.hpp"

struct All {
  struct View {
    bool operator()(attn::Site) const { return true; }
    attn::Coverage classify(const attn::TileBounds&) { return attn::Coverage::Full; }
  };
  bool operator()(attn::Site) const { return true; }
  template <class Backend>
  View bind(const Backend&, const attn::Problem&) const {
    return {};
  }
};
const attn::Tensor<float> x({1, 1, 4, 8});
const auto result = attn::attend(attn::Cpu{}, attn::spec().mask(All{}), x, x, x);
