// Error: A rotation goes in .position
#include "attn/core/spec.hpp"
#include "attn/position/rope.hpp"

const auto spec = attn::spec().mask(attn::position::Rope{{.dim = 64}});
