#pragma once

#include "attn/cache/needs.hpp"
#include "attn/core/macros.hpp"

namespace attn::select {

/// The control that keeps the latest tokens, and no sinks.
///
/// Score: minus the token's age, which unlike its position a float holds exactly however long the text is.
struct Recency {
  static Needs needs() { return {.keys_and_values = false}; }

  ATTN_HD float operator()(const auto& token) const { return -static_cast<float>(token.age()); }
};

}  // namespace attn::select
