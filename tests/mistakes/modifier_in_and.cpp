// Error: A score modifier goes in .score
#include "attn/mask/causal.hpp"
#include "attn/mask/combine.hpp"
#include "attn/score/soft_cap.hpp"

const auto mask = attn::mask::Causal{} & attn::score::SoftCap{30};
