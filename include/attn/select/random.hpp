#pragma once

#include <cstdint>

#include "attn/cache/needs.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/random.hpp"

namespace attn::select {

/// The control that any method should beat.
///
/// Score: a hash of the seed, layer, KV head and position from the text's start.
///
/// Pitfall: drawing anew at each eviction would favour recent tokens, which have faced fewer draws.
struct Random {
  std::uint64_t seed = 0;

  static Needs needs() { return {.keys_and_values = false}; }

  ATTN_HD float operator()(const auto& token) const {
    return detail::uniform(seed, token.layer(), token.kv_head(), token.position() - token.first_position());
  }
};

}  // namespace attn::select
