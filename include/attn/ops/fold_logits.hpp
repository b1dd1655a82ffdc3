#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "attn/core/call.hpp"
#include "attn/core/math.hpp"
#include "attn/core/rotate_call.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/plain_logit.hpp"

// Shows each query's logits to a fold, a run of keys at a time, so that nothing holds a queries-by-keys
// matrix. A fold is a trivially copyable struct:
//
//   std::int64_t state_bytes() const;                   // of memory for each query under way
//   ATTN_HD void start(std::byte* state, Site query) const;
//   ATTN_HD void take(std::byte* state, Site query, std::int32_t first_key, const Real* logits,
//                     std::int32_t count) const;        // in rising order; hidden runs may be left out
//   ATTN_HD void finish(std::byte* state, Site query) const;
//
// Logits have been through every policy but the sinks, and those of hidden keys are minus infinity. How the
// keys are cut into runs differs between backends, but not between thread counts.

namespace attn::detail {

/// Folds one query, from queries and keys that are already rotated.
template <class C, class Fold, class R = Real<typename C::Value>>
struct FoldRow {
  static constexpr std::int32_t kRun = 32;

  C call;
  Fold fold;
  View<const R, typename C::Space> queries;
  View<const R, typename C::Space> keys;
  std::byte* states;
  std::int64_t state_bytes;
  std::int64_t first_row;

  ATTN_HD void operator()(std::int64_t row) const {
    const Place at = place_of(first_row + row, call.problem.heads, call.problem.queries);
    const Site query = call.query_site(at.batch, at.head, at.token);
    const Head head{query.batch, query.kv_head};
    const std::int64_t held = call.source.count(head);
    std::byte* const state = states + row * state_bytes;
    R logits[kRun] = {static_cast<R>(kNotANumber)};

    fold.start(state, query);
    if (miscounted(call.source, head) && call.problem.keys > 0) fold.take(state, query, 0, logits, 1);
    for (std::int64_t first = 0; first < held; first += kRun) {
      const Range run{static_cast<std::int32_t>(first),
                      static_cast<std::int32_t>(smaller(first + kRun, held) - 1)};
      if (is_ruled_out(query, run)) continue;
      for (std::int32_t key = run.min; key <= run.max; ++key)
        logits[key - run.min] = plain_logit(call, queries, keys, query, key);
      fold.take(state, query, run.min, logits, run.max - run.min + 1);
    }
    fold.finish(state, query);
  }

  /// On the host this loop is the reference's, which ignores `classify`.
  ATTN_HD bool is_ruled_out([[maybe_unused]] Site query, [[maybe_unused]] Range run) const {
    if constexpr (std::same_as<typename C::Space, Host>) {
      return false;
    } else {
      const Range positions = position_range(call.source, {query.batch, query.kv_head}, run);
      return classify(call.mask, bounds_of(query, positions, run)) == Coverage::Empty;
    }
  }
};

/// The call must cover a whole batch of unpacked queries. A backend may have a faster form.
template <class B, class C, class Fold>
void fold_logits(const B& backend, const C& call, const Fold& fold) {
  if constexpr (requires { backend.fold_logits(call, fold); }) {
    backend.fold_logits(call, fold);
  } else {
    using R = Real<typename C::Value>;
    constexpr std::int64_t kMostStateBytes = 64 << 20;
    const Problem& p = call.problem;
    auto queries = unfilled<R>(backend, call.q.shape());
    auto keys = unfilled<R>(backend, {p.batch, p.kv_heads, p.keys, p.dim});
    rotate_queries_into(backend, call, queries.view());
    rotate_keys_into(backend, call, keys.view());

    const std::int64_t rows = p.batch * p.heads * p.queries;
    const std::int64_t bytes = round_up(larger<std::int64_t>(fold.state_bytes(), 1), Arena::kAlignment);
    const std::int64_t wave = smaller(rows, ceil_div(kMostStateBytes, bytes));
    auto states = unfilled<std::byte>(backend, {wave, bytes});
    for (std::int64_t first = 0; first < rows; first += wave) {
      backend.for_each(smaller(wave, rows - first), p.keys * p.dim,
                       FoldRow<C, Fold>{call, fold, queries, keys, states.data(), bytes, first});
    }
  }
}

}  // namespace attn::detail
