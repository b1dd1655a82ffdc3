// Error: got a mask, which goes in .mask
#include "attn/core/spec.hpp"
#include "attn/mask/causal.hpp"

const auto spec = attn::spec().score(attn::mask::Causal{});
