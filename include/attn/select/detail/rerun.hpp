#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "attn/cache/token_numbers.hpp"
#include "attn/core/bit_cast.hpp"
#include "attn/ops/attend.hpp"
#include "attn/ops/key_mass.hpp"
#include "attn/ops/reindexed.hpp"
#include "attn/select/budget.hpp"
#include "attn/select/detail/row_product.hpp"
#include "attn/select/evidence.hpp"

// Attention from a cache's kept queries, worked out at eviction. The softmax is made anew, since an earlier
// eviction may have changed its denominator. It all runs in the kernels that attend to any cache.

namespace attn::detail {

/// Finds out whether a policy treats a query otherwise under its new `q_index`. It asks about every site.
template <class C>
struct FindRenumbering {
  C call;
  const std::int32_t* first_indices;
  std::int32_t period;
  std::int32_t* faults;  ///< [batch, heads, queries]

  ATTN_HD void operator()(std::int64_t row) const {
    const Place at = place_of(row, call.problem.heads, call.problem.queries);
    Site now = call.query_site(at.batch, at.head, at.token);
    const Head head{at.batch, now.kv_head};
    const std::int32_t held = call.source.count(head);
    now.q_index = at.token % period;
    bool differs = false;
    for (now.k_index = 0; now.k_index < held; ++now.k_index) {
      now.k_pos = call.source.position(head, now.k_index);
      Site then = now;
      then.q_index = first_indices[at.token];
      const bool is_seen = call.mask(now);
      differs =
          differs || is_seen != static_cast<bool>(call.mask(then)) || (is_seen && logit(now) != logit(then));
    }
    faults[row] = differs ? 1 : 0;
  }

  ATTN_HD ATTN_DETAIL_INLINE std::uint32_t logit(Site site) const {
    return bit_cast<std::uint32_t>(
        modify(call.modifiers.bias, modify(call.modifiers.score, 1.0F, site), site));
  }
};

template <class R, class Space>
struct SpoilMass {
  const std::int32_t* faults;
  std::int64_t per_head;
  View<R, Space> mass;

  ATTN_HD void operator()(std::int64_t head) const {
    std::int32_t any = 0;
    for (std::int64_t i = 0; i < per_head; ++i) any |= faults[head * per_head + i];
    for (std::int64_t i = 0; any != 0 && i < mass.extent(2); ++i)
      mass.data()[head * mass.extent(2) + i] = kNotANumber;
  }
};

/// `mass` came from the call's queries, `period` at a time. If that renumbered them and a policy minds, the
/// host throws. A device, which would have to be waited for, gives NaN.
template <class B, class Tables, class C, class R, class Space>
void refuse_renumbering(const B& backend, const Tables& tables, const C& call,
                        const Tensor<std::int32_t>& first_indices, std::int64_t period, View<R, Space> mass) {
  bool is_renumbered = false;
  for (std::int64_t i = 0; i < first_indices.size(); ++i)
    is_renumbered = is_renumbered || first_indices(i) != i % period;
  if (!is_renumbered) return;
  const Problem& p = call.problem;
  auto faults = unfilled<std::int32_t>(backend, {p.batch, p.heads, p.queries});
  backend.for_each(faults.size(), p.keys,
                   FindRenumbering<C>{call, lend(tables, first_indices), static_cast<std::int32_t>(period),
                                      faults.data()});
  if constexpr (std::same_as<Space, Host>) {
    if (std::find(faults.begin(), faults.end(), 1) == faults.end()) return;
    fail<ArgumentError>("evict: the scorer needs the latest queries' attention anew, and a policy reads ",
                        "q_index, which is then another; expected policies that read q_pos, as Causal does");
  } else {
    backend.for_each(p.batch * p.kv_heads, p.queries,
                     SpoilMass<R, Space>{faults.data(), call.group() * p.queries, mass});
  }
}

template <class B, class S, class T, class Space>
void gather_recent_mass(const B& backend, const S& spec, EvidenceParts<T, Space>& parts) {
  const auto tables = lender(backend);
  const auto call = prepare("evict", tables, spec, {}, parts.tables.unrotated_queries, parts.source);
  const auto result = attend_new<Result<T, Space>>(backend, call, {});
  parts.recent_mass = unfilled<Real<T>>(backend, mass_shape(call.problem));
  run_key_mass(backend, call, result.lse, parts.recent_mass.view(), {});
  if constexpr (!kIgnoresIndices<S>) {
    refuse_renumbering(backend, tables, call, parts.query_indices, call.problem.queries,
                       parts.recent_mass.view());
  }
  parts.tables.recent_mass = parts.recent_mass.view();
}

/// Distant mass is summed over blocks of this many queries.
inline constexpr std::int32_t kDistantBlock = 32;

/// Adds a block's mass to the keys from which all of the block is distant.
template <class R, class Space>
struct AddDistantBlock {
  HeldTokens<Space> held;
  std::int64_t last_position;
  View<const R, Space> block;
  View<R, Space> sum;

  ATTN_HD void operator()(Head head, std::int32_t i) const {
    if (i >= held.count(head) || held.position(head, i) > last_position) return;
    *sum.at(head.batch, head.kv_head, i) += *block.at(head.batch, head.kv_head, i);
  }
};

/// Adds, weight by weight, the distant queries of the one block that is only partly distant from a key.
template <class C>
struct AddDistantEdge {
  using T = typename C::Value;
  using Space = typename C::Space;

  C call;
  View<const T, Space> queries;  ///< rotated, as the call's keys are
  View<const Real<T>, Space> lse;
  std::int64_t distance;
  View<Real<T>, Space> sum;

  ATTN_HD void operator()(std::int64_t row) const {
    const Place at = place_of(row, call.problem.kv_heads, call.problem.keys);
    const Head head{at.batch, at.head};
    if (at.token >= call.source.count(head)) return;
    const std::int32_t position = call.source.position(head, at.token);
    const std::int64_t first = position + distance - call.query_position(head, 0, 0);
    Real<T> added = 0;
    for (std::int64_t i = first; i > 0 && i % kDistantBlock != 0 && i < call.problem.queries; ++i) {
      for (std::int32_t member = 0; member < call.group(); ++member) {
        Site site = call.query_site(at.batch, at.head * call.group() + member, static_cast<std::int32_t>(i));
        site.k_pos = position;
        site.k_index = at.token;
        added += weight(site);
      }
    }
    *sum.at(at.batch, at.head, at.token) += added / static_cast<Real<T>>(call.group());
  }

  ATTN_HD Real<T> weight(Site site) const {
    const Real<T> shift = *lse.at(site.batch, site.head, site.q_index);
    if (!call.mask(site) || shift == -kInfinity<Real<T>>) return 0;
    const T* const query = queries.at(site.batch, site.head, site.q_index);
    const T* const key = call.source.rows.key({site.batch, site.kv_head}, site.k_index);
    const Real<T> product = row_product(query, key, call.problem.dim, call.source.rows.keys.stride(3));
    return math::exp(call.modifiers(product * static_cast<Real<T>>(call.scale), site) - shift);
  }
};

/// A mask for the distance would cost every spec another attention kernel, so this sums blocks of queries
/// instead. `source` has rotated keys.
template <class B, class S, class T, class Space>
void gather_distant_mass(const B& backend, const S& spec, CacheSource<T, Space> source,
                         EvidenceParts<T, Space>& parts) {
  const std::int32_t origin = parts.tables.first_position;
  if (source.ends.table.given() || (source.encoding.renumber && (parts.has_gaps || origin != 0))) {
    fail<ArgumentError>("evict: the scorer needs distant mass, and the tokens ",
                        source.ends.table.given() ? "end at different positions" : "have been renumbered",
                        "; expected sequences of one length, at their text positions");
  }
  source.encoding.renumber = false;
  const View<const T, Space> q = parts.tables.unrotated_queries;
  const std::int64_t distance = share_of(*parts.needs.distance, parts.text_length());
  const auto tables = lender(backend);
  const auto whole = prepare("evict", tables, spec, {}, q, source);
  const Problem& p = whole.problem;
  auto sum = zeros<Real<T>>(backend, mass_shape(p));
  auto block = unfilled<Real<T>>(backend, mass_shape(p));
  auto lse = zeros<Real<T>>(backend, lse_shape(q.shape()));
  auto out = unfilled<T>(backend, {p.batch, p.heads, kDistantBlock, p.value_dim});
  for (std::int64_t first = 0; first < p.queries; first += kDistantBlock) {
    const std::int64_t count = std::min<std::int64_t>(kDistantBlock, p.queries - first);
    const std::int64_t start = parts.end - p.queries + first;
    if (start + count - 1 - distance < origin) continue;
    auto part = whole;
    part.problem.queries = count;
    part.q = q.slice(2, first, count);
    part.q_at_end = false;
    part.q_positions.first = static_cast<std::int32_t>(start);
    const View<Real<T>, Space> own = lse.view().slice(2, first, count);
    backend.attend(part, out.view().slice(2, 0, count), own, {});
    run_key_mass(backend, part, own, block.view(), {});
    for_each_token(backend, sum.shape(),
                   AddDistantBlock<Real<T>, Space>{source, start - distance, block.view(), sum.view()});
  }
  backend.for_each(sum.size(), kDistantBlock / 2 * whole.group() * p.dim,
                   AddDistantEdge<std::remove_const_t<decltype(whole)>>{whole, parts.tables.queries,
                                                                        lse.view(), distance, sum.view()});
  if constexpr (!kIgnoresIndices<S>) {
    refuse_renumbering(backend, tables, whole, parts.query_indices, kDistantBlock, sum.view());
  }
  parts.distant_mass = std::move(sum);
  parts.tables.distant_mass = parts.distant_mass.view();
}

}  // namespace attn::detail
