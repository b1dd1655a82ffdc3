// Error: a mask returns bool
#include "attn/core/spec.hpp"

const auto spec = attn::spec().mask([](attn::Site s) { return s.k_pos <= s.q_pos ? 0.0F : -1e9F; });
