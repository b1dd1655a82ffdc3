// Error: A score modifier goes in .score
#include "attn/core/spec.hpp"
#include "attn/score/soft_cap.hpp"

const auto spec = attn::spec().mask(attn::score::SoftCap{30});
