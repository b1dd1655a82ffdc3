// Error: a rotation needs .*mind the const
#include "attn/core/spec.hpp"

struct Turn {
  attn::Pairing pairing() const { return {.dim = 2}; }
  double angle(int, int position) { return position; }
};
const auto spec = attn::spec().position(Turn{});
