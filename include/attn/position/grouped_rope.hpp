#pragma once

#include <cstdint>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/rotation.hpp"
#include "attn/position/rope.hpp"

namespace attn {

namespace detail {

struct GroupedRopeView {
  RopeView rope;  ///< its frequencies are [groups, pairs]
  std::int32_t heads_per_group;

  ATTN_HD Pairing pairing() const { return rope.pairing(); }
  ATTN_HD double attention_factor() const { return rope.attention_factor(); }
  ATTN_HD double angle(std::int32_t pair, RotarySite site) const {
    return rope.angle(site.kv_head / heads_per_group * (rope.pairs.dim / 2) + pair, site.position);
  }
};

}  // namespace detail

namespace position {

/// RoPE with a base for each group of consecutive KV heads, so that the groups see different distances. The
/// definition is this library's own.
///
/// Formula: KV head j is in group g = j / (kv_heads / groups), whose base is base * 2^g.
///
/// Pitfall: a query head must take its KV head's base, or its logits depend on absolute position.
class GroupedRope {
 public:
  ATTN_DETAIL_ON_USE
  explicit GroupedRope(RopeOptions options, std::int64_t groups = 4) : first_(options), groups_(groups) {
    constexpr std::int64_t kMostGroups = 256;
    if (groups < 1 || groups > kMostGroups) {
      detail::fail<ArgumentError>("position::GroupedRope: groups is ", groups, "; expected 1 to ",
                                  kMostGroups);
    }
    for (std::int64_t group = 0; group < groups; ++group, options.base *= 2) {
      const Rope rope(options);
      frequencies_.insert(frequencies_.end(), rope.frequencies().begin(), rope.frequencies().end());
    }
  }

  Pairing pairing() const { return first_.pairing(); }
  double attention_factor() const { return first_.attention_factor(); }
  ATTN_DETAIL_ON_USE
  std::uint64_t fingerprint() const { return detail::hash(detail::fingerprint(first_), groups_); }

  template <class Backend>
  detail::GroupedRopeView bind(const Backend& backend, const Problem& problem) const {
    if (problem.kv_heads % groups_ != 0) {
      detail::fail<ShapeError>("position::GroupedRope: groups is ", groups_, " and there are ",
                               problem.kv_heads,
                               " KV heads; expected them to divide evenly among the groups");
    }
    return {{pairing(), lend(backend, frequencies_), attention_factor()},
            static_cast<std::int32_t>(problem.kv_heads / groups_)};
  }

 private:
  Rope first_;
  std::int64_t groups_;
  std::vector<double> frequencies_;
};

}  // namespace position
}  // namespace attn
