#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "attn/cache/counts.hpp"
#include "attn/cache/selection.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/site.hpp"

namespace attn::detail {

/// A query sees its own state whole, and each earlier one as far as the next token did not merge with it.
template <class Space>
struct HideSuperseded {
  View<const float, Space> biases;  ///< [batch, kv_heads, positions from `first`]
  std::int32_t first;

  template <class Score>
  ATTN_HD ATTN_DETAIL_INLINE Score operator()(Score score, Site site) const {
    if (site.k_pos > site.q_pos) return -kInfinity<Score>;
    if (site.k_pos < first || site.k_pos == site.q_pos) return score;
    return score + *biases.at(site.batch, site.kv_head, site.k_pos - first);
  }
};

/// For each of a cache's latest states, log(1 - alpha) of the token after it. Copies share the table, which
/// is on the host, and which every change replaces whole.
class Superseded {
 public:
  /// [batch, kv_heads, states]
  View<const float> biases() const { return biases_.view(); }
  std::int64_t states() const { return biases().extent(2); }
  std::int64_t bytes() const { return biases_.bytes(); }

  /// How many of a head's states no query to come will see.
  std::int64_t hidden(std::int64_t head) const {
    const float* const row = biases().data() + head * states();
    return std::count(row, row + states(), -kInfinity<float>);
  }

  /// Adds the states of tokens with these alphas.
  ATTN_DETAIL_ON_USE
  void append(const Tensor<float>& merge) {
    const std::int64_t before = states();
    const std::int64_t tokens = merge.extent(2);
    biases_ = biases_.extended(Serial{}, before, {merge.extent(0), merge.extent(1), before + tokens});
    for (std::int64_t i = 0; i < merge.size(); ++i) {
      const std::int64_t previous = before + i % tokens - 1;
      if (previous >= 0)
        biases_.view().data()[i / tokens * states() + previous] = std::log1p(-merge.data()[i]);
    }
  }

  /// The tokens of a cache that are not hidden.
  template <class B, class Space>
  Selection<Space> visible(const B& backend, const Counts<Space>& held) const {
    Tensor<std::int32_t> counts({held.batch(), held.kv_heads()});
    for (std::int64_t head = 0; head < held.heads(); ++head)
      counts.data()[head] = static_cast<std::int32_t>(held[head] - hidden(head));
    const std::int64_t most = *std::max_element(counts.begin(), counts.end());
    Tensor<std::int32_t> indices({held.batch(), held.kv_heads(), most});
    for (std::int64_t head = 0; head < held.heads(); ++head) {
      std::int32_t* out = indices.data() + head * most;
      const std::int64_t settled = held[head] - states();
      for (std::int32_t i = 0; i < held[head]; ++i) {
        if (i < settled || biases().data()[head * states() + i - settled] > -kInfinity<float>) *out++ = i;
      }
    }
    return {to(backend, indices), std::move(counts)};
  }

  /// Once the hidden states have left the cache, only the last can still be superseded.
  ATTN_DETAIL_ON_USE
  void forget() { biases_ = Tensor<float>({biases().extent(0), biases().extent(1), 1}); }

 private:
  Column<float, Host> biases_;
};

}  // namespace attn::detail
