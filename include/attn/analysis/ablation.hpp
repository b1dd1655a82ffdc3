#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "attn/analysis/detail/ablation.hpp"
#include "attn/core/capacity.hpp"
#include "attn/core/compose.hpp"
#include "attn/ops/prepare.hpp"

namespace attn {

namespace detail::analysis {

ATTN_DETAIL_ON_USE
std::vector<std::int32_t> checked_key_positions(const std::vector<std::int64_t>& positions) {
  std::vector<std::int64_t> sorted = positions;
  std::sort(sorted.begin(), sorted.end());
  if (const auto twice = std::adjacent_find(sorted.begin(), sorted.end()); twice != sorted.end())
    fail<ArgumentError>("ablation: positions holds ", *twice, " twice; expected each once");
  std::vector<std::int32_t> narrow;
  narrow.reserve(positions.size());
  for (const std::int64_t position : positions) {
    if (position < 0 || position >= kPositionLimit)
      fail<ArgumentError>("ablation: positions holds ", position, "; expected 0 to ", kPositionLimit - 1);
    narrow.push_back(static_cast<std::int32_t>(position));
  }
  return narrow;
}

/// Attends once to all the other keys, and then to each listed key alone, which skips all tiles but its own.
template <class B, class S, class Q, class... Keys>
auto ablate(const B& backend, const S& spec, const std::vector<std::int64_t>& positions,
            const OptionsFor<B>& options, const Q& q, const Keys&... keys) {
  using R = Real<typename Q::Value>;
  const auto tables = lender(backend);
  const auto whole = prepare("ablation", tables, spec, options, q, keys...);
  const Problem& p = whole.problem;
  const auto size = static_cast<std::int64_t>(positions.size());
  const std::int32_t* const listed = lend(tables, checked_key_positions(positions));
  const Shape each{size + 1, p.batch * p.heads * p.queries, p.value_dim};
  check_fits<R>("ablation", "an output for each position", each, backend.space(),
                "Pass fewer positions at once");
  auto moved = unfilled<R>(backend, {p.batch, p.heads, p.queries, size});
  if (moved.size() == 0) return moved;
  auto outs = unfilled<R>(backend, each);
  auto lses = unfilled<R>(backend, {size + 1, each[1]});

  using Whole = decltype(whole);
  Call<typename Whole::Source, decltype(whole.rotation), mask::Both<decltype(whole.mask), KeysAt>,
       decltype(whole.modifiers)>
      call{whole, whole.source, whole.rotation, {whole.mask, {}}, whole.modifiers};
  call.sinks = {};
  for (std::int64_t part = 0; part <= size; ++part) {
    call.mask.second = part < size ? KeysAt{listed + part, 1, true} : KeysAt{listed, size, false};
    backend.attend(call, outs.view().slice(0, part, 1).reshaped(out_shape(q.shape(), p)),
                   lses.view().slice(0, part, 1).reshaped(lse_shape(q.shape())), {});
  }
  backend.for_each(each[1], 4 * each[0] * each[2],
                   AblateRow<R, typename B::Space>{p, whole.sinks, outs, lses, moved.data()});
  return moved;
}

}  // namespace detail::analysis

namespace analysis {

/// How far each query's output moves when the key at one of `positions` is masked, for each of them alone:
/// [batch, heads, queries, positions]. All of them together take one pass over the keys.
///
/// Formula: |O - O with key j masked|.
///
/// Pitfall: keys are named by their position in the text, not their index. One that was evicted gives 0.
template <Backend B, class S, TensorLike Q, TensorLike K, TensorLike V>
auto ablation(const B& backend, const S& spec, const Q& q, const K& k, const V& v,
              const std::vector<std::int64_t>& positions, const detail::OptionsFor<B>& options = {}) {
  return detail::analysis::ablate(backend, spec, positions, options, q, k, v);
}

/// The same over a cache or a tile source.
template <Backend B, class S, TensorLike Q, KeyValues X>
auto ablation(const B& backend, const S& spec, const Q& q, const X& cache,
              const std::vector<std::int64_t>& positions, const detail::OptionsFor<B>& options = {}) {
  return detail::analysis::ablate(backend, spec, positions, options, q, cache);
}

}  // namespace analysis
}  // namespace attn
