#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "attn/cache/counts.hpp"
#include "attn/cache/needs.hpp"
#include "attn/cache/query_moments.hpp"
#include "attn/cache/storage.hpp"
#include "attn/cache/token_numbers.hpp"
#include "attn/ops/key_mass.hpp"

namespace attn::detail {

/// What a cache records for scorers. Copies share the tables, which every change replaces whole.
template <class T, class Space>
class Records {
 public:
  Records() = default;

  explicit Records(const Needs& needs) : needs_(needs) { check_needs("cache", needs); }

  const Needs& needs() const { return needs_; }
  View<const Real<T>, Space> mass() const { return mass_.view(); }
  View<const float, Space> state() const { return state_.view(); }
  View<const T, Space> queries() const { return queries_.view(); }
  const QueryMoments<Space>& moments() const { return moments_; }
  bool observed() const { return unobserved_ == 0 || !(needs_.mass || needs_.queries > 0); }

  /// The `q_index` that each kept query had in its own call.
  View<const std::int32_t> query_indices() const { return query_indices_.view(); }

  /// The factor on q . k that the kept queries were observed with.
  double scale() const { return scale_; }

  /// Absent until a scorer has written it.
  View<const double, Space> head_state() const { return head_state_.view(); }

  /// The text's length when the cache's schedule last evicted it, or 0.
  std::int64_t last_eviction() const { return last_eviction_; }
  void note_eviction(std::int64_t length) { last_eviction_ = length; }

  std::int64_t bytes() const {
    return mass_.bytes() + state_.bytes() + head_state_.bytes() + queries_.bytes() + query_indices_.bytes() +
           moments_.bytes();
  }

  void hand_over(Space space) const {
    mass_.hand_over(space);
    state_.hand_over(space);
    head_state_.hand_over(space);
    queries_.hand_over(space);
    moments_.hand_over(space);
  }

  /// Makes room for `tokens` more in each head.
  template <class B>
  void append(const B& backend, const Counts<Space>& held, std::int64_t tokens) {
    const Shape longer{held.batch(), held.kv_heads(), held.most() + tokens};
    if (needs_.mass) mass_ = mass_.extended(backend, held.most(), longer);
    if (needs_.state) state_ = state_.extended(backend, held.most(), longer);
    unobserved_ += tokens;
  }

  template <class B, class S, class Source, class L>
  void observe(const B& backend, const S& spec, View<const T, Space> q, const Source& source, const L& lse) {
    check_four_axes("observe", "q", q.shape());
    const bool needs_all = needs_.mass || needs_.query_moments;
    if (q.extent(2) > unobserved_ || (needs_all && q.extent(2) < unobserved_)) {
      fail<ArgumentError>("observe: q has ", q.extent(2), " tokens; expected the ", unobserved_,
                          " that were appended since the last observe");
    }
    if (needs_.mass) {
      auto sum = key_mass(backend, spec, q, source, lse);
      backend.for_each(sum.size(), 1, AddElement<Real<T>>{sum.data(), mass().data()});
      mass_ = std::move(sum);
    }
    if (needs_.queries > 0) {
      checked_problem("observe", q.shape(), source.shape());
      keep_latest(backend, q);
      scale_ = spec.parts().scale.value_or(1 / std::sqrt(static_cast<double>(q.extent(3))));
      if (needs_.query_moments) moments_.add(backend, q, needs_.skipped_queries);
    }
    unobserved_ = 0;
  }

  template <class B>
  void keep(const B& backend, View<const std::int32_t, Space> indices, const Counts<Space>& kept) {
    mass_ = gathered(backend, mass_, indices, kept);
    state_ = gathered(backend, state_, indices, kept);
  }

  void narrow(const Needs& remaining) {
    check("narrow", remaining);
    if (!remaining.mass) mass_ = {};
    if (!remaining.state) state_ = {};
    if (remaining.head_state == 0) head_state_ = {};
    if (!remaining.query_moments) moments_ = {};
    if (remaining.queries == 0) {
      queries_ = {};
      query_indices_ = {};
    }
    needs_ = remaining;
  }

  /// Throws unless the cache has been recording all of `wanted`.
  void check(const char* operation, const Needs& wanted) const {
    const char* missing = nullptr;
    if (wanted.mass && !needs().mass) missing = "mass";
    if (wanted.queries > needs().queries) missing = "that many queries";
    if (wanted.state && !needs().state) missing = "state";
    if (wanted.head_state > needs().head_state) missing = "that much head_state";
    if (wanted.query_moments && (!needs().query_moments || wanted.skipped_queries != needs().skipped_queries))
      missing = "query_moments that skip that many queries";
    if (wanted.renumber && !needs().renumber) missing = "renumber";
    if (missing != nullptr) {
      fail<ArgumentError>(
          operation, ": the cache was made without ", missing,
          ", or has stopped recording, as under When::Once; expected one that records the scorer's needs()");
    }
  }

  /// Takes what a scorer wrote. An absent table changes nothing.
  void set_state(Tensor<float, Space> of_tokens, Tensor<double, Space> of_heads) {
    if (of_tokens.given()) state_ = std::move(of_tokens);
    if (of_heads.given()) head_state_ = std::move(of_heads);
  }

 private:
  template <class B>
  void keep_latest(const B& backend, View<const T, Space> q) {
    const View<const T, Space> older = queries();
    const bool continues = older.given() && q.extent(2) == unobserved_;
    if (continues)
      check_shape("observe", "q", q.shape(), {q.extent(0), older.extent(1), q.extent(2), q.extent(3)});
    const std::int64_t fresh = std::min(q.extent(2), needs().queries);
    const std::int64_t carried = continues ? std::min(older.extent(2), needs().queries - fresh) : 0;
    auto latest = unfilled<T>(backend, {q.extent(0), q.extent(1), carried + fresh, q.extent(3)});
    if (carried > 0) {
      copy(backend, older.slice(2, older.extent(2) - carried, carried), latest.view().slice(2, 0, carried));
    }
    copy(backend, q.slice(2, q.extent(2) - fresh, fresh), latest.view().slice(2, carried, fresh));
    Tensor<std::int32_t> indices({carried + fresh});
    for (std::int64_t i = 0; i < indices.size(); ++i) {
      indices(i) = i < carried ? query_indices()(older.extent(2) - carried + i)
                               : static_cast<std::int32_t>(q.extent(2) - indices.size() + i);
    }
    queries_ = std::move(latest);
    query_indices_ = std::move(indices);
  }

  Needs needs_;
  Column<Real<T>, Space> mass_;
  Column<float, Space> state_;
  Column<double, Space> head_state_;
  Column<T, Space> queries_;
  Column<std::int32_t, Host> query_indices_;
  QueryMoments<Space> moments_;
  double scale_ = 0;
  std::int64_t last_eviction_ = 0;
  std::int64_t unobserved_ = 0;  ///< tokens appended since the last `observe`
};

}  // namespace attn::detail
