// Error: Sinks, which go in .score
#include "attn/core/spec.hpp"
#include "attn/score/sinks.hpp"

const auto spec = attn::spec().position(attn::score::Sinks{0.5});
