#pragma once

#include <cstdint>

#include "attn/cache/dense.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/tensor.hpp"

namespace attn::lab::detail {

/// Any rotation's angles for what eviction reads: a cache's tokens, and then the `latest` positions. Its size
/// follows the cache, not the text.
template <class Space>
struct AngleTable {
  View<double, Space> angles;                 ///< [kv_heads, tokens + latest, pairs]
  View<const std::int32_t, Space> positions;  ///< [1, kv_heads, tokens], rising
  bool within_cache;                          ///< the rotation sees ranks in place of `positions`
  std::int32_t first_latest;
  Pairing pairs;
  double factor;

  ATTN_HD Pairing pairing() const { return pairs; }
  ATTN_HD double attention_factor() const { return factor; }

  ATTN_HD double angle(std::int32_t pair, RotarySite site) const {
    return *angles.at(site.kv_head, row_of(site), pair);
  }

  ATTN_HD std::int32_t position_of(std::int32_t kv_head, std::int32_t row) const {
    if (row >= tokens()) return first_latest + (row - tokens());
    return within_cache ? row : *positions.at(0, kv_head, row);
  }

  ATTN_HD std::int32_t row_of(RotarySite site) const {
    if (site.position >= first_latest) return tokens() + (site.position - first_latest);
    std::int32_t low = 0;
    for (std::int32_t high = tokens() - 1; low < high;) {
      const std::int32_t middle = low + (high - low) / 2;
      if (position_of(site.kv_head, middle) < site.position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  ATTN_HD std::int32_t tokens() const { return static_cast<std::int32_t>(positions.extent(2)); }
};

template <class R, class Space>
struct TabulateAngles {
  R rotation;
  AngleTable<Space> table;

  ATTN_HD void operator()(std::int64_t i) const {
    const auto kv_head = static_cast<std::int32_t>(i / table.angles.extent(1));
    const auto row = static_cast<std::int32_t>(i % table.angles.extent(1));
    const RotarySite site{0, kv_head, table.position_of(kv_head, row)};
    for (std::int32_t pair = 0; pair < table.pairs.dim / 2; ++pair) {
      *table.angles.at(kv_head, row, pair) = attn::detail::angle_of(rotation, pair, site);
    }
  }
};

/// The table for a cache of one sequence and the queries that it keeps. `holder` gets its memory.
template <class B, class R, class Space>
AngleTable<Space> tabulate_angles(const B& backend, const R& rotation, const DenseCache<float, Space>& cache,
                                  const Problem& problem, Tensor<double, Space>& holder) {
  const bool within_cache = cache.needs().within_cache;
  const std::int64_t latest = cache.queries().given() ? cache.queries().extent(2) : 0;
  const std::int64_t kv_heads = cache.keys().extent(1);
  const auto& lender = attn::detail::lender(backend);
  auto bound = attn::detail::bind_as<attn::detail::Role::Rotation>(rotation, lender, problem);
  const Pairing pairing = bound.pairing();
  holder = attn::detail::unfilled<double>(backend, {kv_heads, cache.size() + latest, pairing.dim / 2});
  const AngleTable<Space> table{
      .angles = holder.view(),
      .positions = cache.positions(),
      .within_cache = within_cache,
      .first_latest = static_cast<std::int32_t>((within_cache ? cache.size() : cache.seen()) - latest),
      .pairs = pairing,
      .factor = attn::detail::attention_factor_of(bound)};
  if (pairing.dim == 0) return table;
  backend.for_each(kv_heads * holder.extent(1), pairing.dim,
                   TabulateAngles<decltype(bound), Space>{bound, table});
  return table;
}

}  // namespace attn::lab::detail
