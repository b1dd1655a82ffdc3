// Error: a bias such as Alibi in .position
#include "attn/core/spec.hpp"
#include "attn/position/alibi.hpp"

const auto spec = attn::spec().mask(attn::position::Alibi{8});
