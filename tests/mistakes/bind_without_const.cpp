// Error: bind must be .*mind the const
#include "attn/core/spec.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/ops/attend.hpp"

struct Halve {
  float operator()(float score, attn::Site) const { return score / 2; }
  template <class Backend>
  Halve bind(const Backend&, const attn::Problem&) {
    return *this;
  }
};
const attn::Tensor<float> x({1, 1, 4, 8});
const auto result = attn::attend(attn::Cpu{}, attn::spec().score(Halve{}), x, x, x);
