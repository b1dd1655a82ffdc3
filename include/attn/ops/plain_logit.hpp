#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"

namespace attn::detail {

/// A query's final logit for the key at `index`, from queries and keys that are already rotated. It is minus
/// infinity if the mask hides the key.
template <class C, class R, class Space>
ATTN_HD R plain_logit(const C& call, const View<const R, Space>& queries, const View<const R, Space>& keys,
                      Site site, std::int32_t index) {
  const Head head{site.batch, site.kv_head};
  site.k_index = index;
  site.k_pos = call.source.position(head, index);
  if (!call.mask(site)) return -kInfinity<R>;
  const R* const query = queries.at(site.batch, site.head, site.q_index);
  const R* const key = keys.at(site.batch, site.kv_head, index);
  double dot = 0;
  for (std::int64_t c = 0; c < call.problem.dim; ++c) dot += double{query[c]} * key[c];
  // An overflow must show as NaN, not pass for a hidden key.
  const auto scaled = static_cast<R>(dot * call.scale);
  return call.modifiers(scaled + scaled * 0, site, call.first_query(head));
}

}  // namespace attn::detail
