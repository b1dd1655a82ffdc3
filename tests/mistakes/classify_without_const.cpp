// Error: classify must be .*mind the const
#include "attn/core/spec.hpp"

struct All {
  bool operator()(attn::Site) const { return true; }
  attn::Coverage classify(const attn::TileBounds&) { return attn::Coverage::Full; }
};
const auto spec = attn::spec().mask(All{});
