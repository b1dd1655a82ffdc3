// Error: such as Yarn, is Rope.*s second argument
#include "attn/core/spec.hpp"
#include "attn/position/yarn.hpp"

const auto spec = attn::spec().position(attn::position::Yarn{.factor = 4, .trained_length = 4096});
