#pragma once

#include "attn/core/rotation.hpp"

namespace attn::position {

/// No position encoding: order reaches the model through the mask alone. `.position(NoPe{})` adds nothing.
///
/// Paper: Kazemnejad et al., "The Impact of Positional Encoding on Length Generalization in Transformers",
/// 2023, arXiv:2305.19466.
///
/// Pitfall: in a config's `no_rope_layers`, 1 marks a layer that does use RoPE.
struct NoPe : detail::NoRotation {};

}  // namespace attn::position
