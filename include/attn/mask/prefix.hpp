#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/causal.hpp"
#include "attn/mask/detail/checks.hpp"

namespace attn {

namespace detail {

struct PrefixView {
  const std::int32_t* lengths;
  std::int32_t stride;  ///< 0 if all sequences share one length

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t last_seen(std::int32_t batch, std::int32_t q_pos) const {
    return larger(q_pos, lengths[batch * stride] - 1);
  }

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site s) const { return s.k_pos <= last_seen(s.batch, s.q_pos); }

  ATTN_HD Coverage classify(TileBounds tile) const {
    tile.q_pos = {last_seen(tile.batch, tile.q_pos.min), last_seen(tile.batch, tile.q_pos.max)};
    return mask::Causal::classify(tile);
  }
};

}  // namespace detail

namespace mask {

/// A prefix language model's mask: every query sees the whole prefix, and the rest is causal.
///
/// Formula: visible when k_pos <= q_pos or k_pos < length.
///
/// Paper: Raffel et al., "Exploring the Limits of Transfer Learning with a Unified Text-to-Text Transformer",
/// 2020, arXiv:1910.10683.
///
/// Pitfall: with a cache, the whole prefix must come in one call, since its tokens see later ones.
class Prefix {
 public:
  ATTN_DETAIL_ON_USE
  explicit Prefix(std::int64_t length) : Prefix(std::vector<std::int64_t>(1, length)) {}

  /// One length per sequence.
  ATTN_DETAIL_ON_USE
  explicit Prefix(const std::vector<std::int64_t>& lengths) {
    if (lengths.empty()) detail::fail<ShapeError>(kName, ": lengths is empty; expected one per sequence");
    const auto checked = std::make_shared<std::vector<std::int32_t>>();
    for (const std::int64_t length : lengths)
      checked->push_back(detail::mask_parameter(kName, "length", length, 0));
    lengths_ = checked;
    view_ = {checked->data(), lengths.size() == 1 ? 0 : 1};
  }

  ATTN_HD bool operator()(Site site) const { return view_(site); }
  ATTN_HD Coverage classify(const TileBounds& tile) const { return view_.classify(tile); }

  template <class Backend>
  detail::PrefixView bind(const Backend& backend, const Problem& problem) const {
    detail::check_mask_batch(kName, static_cast<std::int64_t>(lengths_->size()), problem);
    return detail::PrefixView{lend(backend, *lengths_), view_.stride};
  }

 private:
  static constexpr const char* kName = "mask::Prefix";

  std::shared_ptr<const std::vector<std::int32_t>> lengths_;
  detail::PrefixView view_{};
};

}  // namespace mask
}  // namespace attn
