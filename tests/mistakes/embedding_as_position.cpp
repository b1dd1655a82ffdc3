// Error: goes through attn::add_positions
#include "attn/core/spec.hpp"
#include "attn/position/sinusoidal.hpp"

const auto spec = attn::spec().position(attn::position::Sinusoidal{});
