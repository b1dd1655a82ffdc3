#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <numeric>
#include <vector>

#include "attn/analysis/detail/log_rows.hpp"
#include "attn/analysis/detail/query_blocks.hpp"
#include "attn/analysis/pattern.hpp"
#include "attn/ops/fold_logits.hpp"
#include "attn/ops/prepare.hpp"

namespace attn {

namespace analysis {

/// Of a pattern P and another, P'. Each is [batch, heads, queries].
template <class R = float, class Space = Host>
struct Comparison {
  Tensor<R, Space> pattern_distance;  ///< sum (P - P')^2
  Tensor<R, Space> kl_divergence;     ///< sum P' ln(P' / P); infinite if P hides a key that P' allows
  Tensor<R, Space> retained_mass;     ///< sum P over the keys that P' allows
};

}  // namespace analysis

namespace detail::analysis {

/// Enough queries to keep the kernel busy, and more while their rows stay within the processor's caches.
inline std::int64_t block_queries(const Problem& p, std::int64_t heads) {
  constexpr std::int64_t kLeast = 64;
  constexpr std::int64_t kEntries = 1 << 16;
  const std::int64_t fitting =
      kEntries / larger<std::int64_t>(p.batch * heads, 1) / larger<std::int64_t>(p.keys, 1);
  return smaller(p.queries, larger(kLeast, fitting / kLeast * kLeast));
}

ATTN_DETAIL_ON_USE
std::vector<std::int32_t> checked_other_heads(const std::vector<std::int64_t>& given, std::int64_t heads,
                                              std::int64_t other_heads) {
  const std::int64_t named = given.empty() ? other_heads : static_cast<std::int64_t>(given.size());
  if (named != heads) {
    fail<ShapeError>("compare: the first pattern has ", heads, " heads and ",
                     given.empty() ? "the other has " : "other_heads names ", named, "; expected as many");
  }
  std::vector<std::int32_t> partners(static_cast<std::size_t>(heads));
  std::iota(partners.begin(), partners.end(), 0);
  for (std::size_t head = 0; head < given.size(); ++head) {
    if (given[head] < 0 || given[head] >= other_heads)
      fail<ArgumentError>("compare: other_heads holds ", given[head], "; expected 0 to ", other_heads - 1);
    partners[head] = static_cast<std::int32_t>(given[head]);
  }
  return partners;
}

/// Owns the memory of `LogRows`. Rows are padded, or with 2^n keys they would all share a few cache sets.
template <class R, class Space>
struct RowMemory {
  Tensor<R, Space> entries;
  Tensor<RowFacts<R>, Space> facts;

  template <class B>
  RowMemory(const B& backend, const Problem& p, std::int64_t heads, std::int64_t queries)
      : entries(zeros<R>(backend, {p.batch, heads, queries, padded_keys<Space>(p.keys)})),
        facts(unfilled<RowFacts<R>>(backend, {p.batch, heads, queries})) {}

  LogRows<R, Space> first(std::int64_t queries) {
    return {entries.view().slice(2, 0, queries), facts.view().slice(2, 0, queries)};
  }
};

template <class B, class C, class R, class Space>
void write_logits(const B& backend, const QueryBlocks<C>& blocks, std::int64_t first,
                  LogRows<R, Space> rows) {
  const auto call = blocks.block(first, rows.facts.extent(2));
  fold_logits(backend, call, WriteLogits<R, Space>{rows, call.sinks});
}

/// `write_other(first, rows)` writes the other pattern's rows for the queries from `first`.
template <class B, class C, class Write>
auto compare_blocks(const B& backend, const C& call, std::int64_t other_heads, const std::int32_t* partners,
                    const Write& write_other) {
  using R = Real<typename C::Value>;
  using Space = typename B::Space;
  const Problem& p = call.problem;
  const Shape shape{p.batch, p.heads, p.queries};
  attn::analysis::Comparison<R, Space> found{unfilled<R>(backend, shape), unfilled<R>(backend, shape),
                                             unfilled<R>(backend, shape)};
  const QueryBlocks<C> blocks(backend, call);
  const std::int64_t step = block_queries(p, larger(p.heads, other_heads));
  RowMemory<R, Space> own(backend, p, p.heads, step);
  RowMemory<R, Space> other(backend, p, other_heads, step);
  for (std::int64_t first = 0; p.batch > 0 && first < p.queries; first += step) {
    const std::int64_t count = smaller(step, p.queries - first);
    const auto part = [&](Tensor<R, Space>& all) { return all.view().slice(2, first, count); };
    write_logits(backend, blocks, first, own.first(count));
    write_other(first, other.first(count));
    backend.for_each(
        p.batch * p.heads * count, 8 * p.keys,
        CompareRow<R, Space>{own.first(count), other.first(count), partners, part(found.pattern_distance),
                             part(found.kl_divergence), part(found.retained_mass)});
  }
  return found;
}

}  // namespace detail::analysis

namespace analysis {

/// Compares two patterns query by query, without their matrices. Head h meets the other's head
/// `other_heads[h]`, or by default h.
///
/// Pitfall: keys are paired by index, so two caches must hold the same tokens.
template <Backend B, class... Own, class... Other>
auto compare(const B& backend, const Pattern<Own...>& own, const Pattern<Other...>& other,
             const std::vector<std::int64_t>& other_heads = {}) {
  static_assert(std::same_as<Real<typename decltype(own.q)::Value>, Real<typename decltype(other.q)::Value>>,
                "attn: compare takes double in both patterns or in neither; convert with attn::cast");
  const auto tables = detail::lender(backend);
  const auto call = detail::prepare("compare", tables, own.spec, own.options, own.q, own.k);
  auto other_call = detail::prepare("compare", tables, other.spec, other.options, other.q, other.k);
  const Problem& p = call.problem;
  const Problem& o = other_call.problem;
  detail::check_shape("compare", "the other pattern's [batch, queries, keys]", {o.batch, o.queries, o.keys},
                      {p.batch, p.queries, p.keys});
  const auto* partners = lend(tables, detail::analysis::checked_other_heads(other_heads, p.heads, o.heads));
  const detail::analysis::QueryBlocks<decltype(other_call)> blocks(backend, other_call);
  return detail::analysis::compare_blocks(
      backend, call, o.heads, partners,
      [&](std::int64_t first, auto rows) { detail::analysis::write_logits(backend, blocks, first, rows); });
}

/// The same against a target, which allows the keys that it weighs above 0.
template <Backend B, class... Own, class Weights>
auto compare(const B& backend, const Pattern<Own...>& own, const Target<Weights>& target) {
  using R = Real<typename decltype(own.q)::Value>;
  const auto tables = detail::lender(backend);
  auto call = detail::prepare("compare", tables, own.spec, own.options, own.q, own.k);
  const Problem& p = call.problem;
  auto weights = detail::analysis::bind_target(target.weights, tables, p);
  using Write = detail::analysis::WriteTarget<decltype(call), decltype(weights), R>;
  const auto* partners = lend(tables, detail::analysis::checked_other_heads({}, p.heads, p.heads));
  return detail::analysis::compare_blocks(
      backend, call, p.heads, partners, [&](std::int64_t first, auto rows) {
        backend.for_each(rows.facts.size(), 8 * p.keys,
                         Write{call, weights, rows, static_cast<std::int32_t>(first)});
      });
}

}  // namespace analysis
}  // namespace attn
