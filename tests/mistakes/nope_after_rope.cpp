// Error: NoPe does not remove
#include "attn/core/spec.hpp"
#include "attn/position/nope.hpp"
#include "attn/position/rope.hpp"

const auto spec = attn::spec().position(attn::position::Rope{{.dim = 64}}).position(attn::position::NoPe{});
