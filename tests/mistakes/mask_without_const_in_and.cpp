// Error: a mask needs .*mind the const
#include "attn/mask/causal.hpp"
#include "attn/mask/combine.hpp"

struct Even {
  bool operator()(attn::Site s) { return s.k_pos % 2 == 0; }
};
const auto mask = attn::mask::Causal{} & Even{};
