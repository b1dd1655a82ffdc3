#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"

namespace attn::select {

enum class Deviation : std::uint8_t { Values, Keys, Both };

/// Has a `Blend` recompute the tokens of highest KV deviation: those that the earlier chunks change most.
///
/// Score: |v_new - v_cached|^2 summed over KV heads, the same of the keys, or the sum of the two. Under MLA
/// the value is the latent, and the key is the latent with the rotary part.
///
/// Paper: Yao et al., "CacheBlend", 2025, arXiv:2405.16444. Its authors' code compares values, and LMCache
/// keys.
///
/// Pitfall: layer 0's keys and values ignore context, so there every score is 0.
struct Hkvd {
  Deviation of = Deviation::Values;

  ATTN_HD float operator()(const auto& token) const {
    return static_cast<float>((of == Deviation::Keys ? 0 : token.value_deviation()) +
                              (of == Deviation::Values ? 0 : token.key_deviation()));
  }
};

}  // namespace attn::select
