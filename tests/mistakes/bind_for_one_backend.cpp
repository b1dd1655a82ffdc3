// Error: bind must be a public .template <class Backend>
#include "attn/core/spec.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/ops/attend.hpp"

struct Halve {
  float operator()(float score, attn::Site) const { return score / 2; }
  Halve bind(const attn::Cpu&, const attn::Problem&) const { return *this; }
};
const attn::Tensor<float> x({1, 1, 4, 8});
const auto result = attn::attend(attn::Cpu{}, attn::spec().score(Halve{}), x, x, x);
