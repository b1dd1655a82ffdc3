// Error: a mask needs .*mind the const
#include "attn/core/spec.hpp"

struct Even {
  bool operator()(attn::Site s) { return s.k_pos % 2 == 0; }
};
const auto spec = attn::spec().mask(Even{});
