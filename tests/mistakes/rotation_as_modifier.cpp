// Error: got a rotation, which goes in .position
#include "attn/core/spec.hpp"
#include "attn/position/rope.hpp"

const auto spec = attn::spec().score(attn::position::Rope{{.dim = 64}});
