#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/select/passes.hpp"

namespace attn {

namespace detail {

/// A vector's length from its sum of squares, but never so short that dividing by it fails.
ATTN_HD inline float clamped_length(float squares) { return squares < 1e-16F ? 1e-8F : std::sqrt(squares); }

struct KeyLength {
  ATTN_HD float operator()(const auto& token) const {
    float squares = 0;
    for (std::int32_t c = 0; c < token.dim(); ++c) squares += token.key(c) * token.key(c);
    return clamped_length(squares);
  }
};

template <class Space>
struct ShareOfAnchor {
  View<const float, Space> lengths;

  ATTN_HD float operator()(const auto& token, std::int32_t channel) const {
    return token.key(channel) / (token.entry(lengths) * static_cast<float>(token.count()));
  }
};

template <class Space>
struct AwayFromAnchor {
  View<const float, Space> lengths;
  View<const float, Space> anchors;

  ATTN_HD float operator()(const auto& token) const {
    float product = 0;
    float squares = 0;
    for (std::int32_t c = 0; c < token.dim(); ++c) {
      const float anchor = token.head_entry(anchors, c);
      product += token.key(c) * anchor;
      squares += anchor * anchor;
    }
    return -product / (token.entry(lengths) * clamped_length(squares));
  }
};

}  // namespace detail

namespace select {

/// Keeps the keys that are least like the others. It reads no attention weights.
///
/// Score: -cos(key, anchor), where the anchor is the mean of the head's keys at unit length.
///
/// Paper: Park et al., "KeyDiff", 2025, arXiv:2504.15364.
///
/// Pitfall: it is the dissimilar keys that stay.
struct KeyDiff {
  template <class B, class T, class Space>
  Tensor<float, Space> scores(const B& backend, const Evidence<T, Space>& evidence) const {
    const auto lengths = each_token(backend, evidence, detail::KeyLength{});
    const auto anchors =
        sum_over_tokens(backend, evidence, evidence.shape().dim, detail::ShareOfAnchor<Space>{lengths});
    return each_token(backend, evidence, detail::AwayFromAnchor<Space>{lengths, anchors});
  }
};

}  // namespace select
}  // namespace attn
