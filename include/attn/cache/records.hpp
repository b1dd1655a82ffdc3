#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "attn/cache/counts.hpp"
#include "attn/cache/needs.hpp"
#include "attn/cache/storage.hpp"
#include "attn/cache/token_numbers.hpp"
#include "attn/ops/key_mass.hpp"

namespace attn::detail {

/// What a cache records for scorers. Copies share the tables, which every change replaces whole.
template <class T, class Space>
class Records {
 public:
  Records() = default;

  explicit Records(const Needs& needs) : needs_(needs) {
    if (needs.queries < (needs.recent_mass ? 1 : 0)) {
      fail<ArgumentError>("cache: Needs::queries is ", needs.queries,
                          "; expected 0 or more, and at least 1 with recent_mass");
    }
  }

  const Needs& needs() const { return needs_; }
  View<const Real<T>, Space> mass() const { return mass_.view(); }
  View<const float, Space> state() const { return state_.view(); }
  View<const T, Space> queries() const { return queries_.view(); }
  bool observed() const { return unobserved_ == 0 || !(needs_.mass || needs_.queries > 0); }
  std::int64_t bytes() const { return mass_.bytes() + state_.bytes() + queries_.bytes(); }

  void hand_over(Space space) const {
    mass_.hand_over(space);
    state_.hand_over(space);
    queries_.hand_over(space);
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
    if (q.extent(2) > unobserved_ || (needs_.mass && q.extent(2) < unobserved_)) {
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
      queries_ = latest_queries(backend, q);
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
    if (remaining.queries == 0) queries_ = {};
    needs_ = remaining;
  }

  /// Throws unless the cache has been recording all of `wanted`.
  void check(const char* operation, const Needs& wanted) const {
    const char* missing = nullptr;
    if (wanted.mass && !needs().mass) missing = "mass";
    if (wanted.queries > needs().queries) missing = "that many queries";
    if (wanted.state && !needs().state) missing = "state";
    if (wanted.within_cache && !needs().within_cache) missing = "within_cache";
    if (missing != nullptr) {
      fail<ArgumentError>(operation, ": the cache was made without ", missing,
                          "; expected one made with the scorer's needs()");
    }
  }

  View<float, Space> edit_state() {
    state_ = state_.clone();
    return state_.view();
  }

 private:
  template <class B>
  Tensor<T, Space> latest_queries(const B& backend, View<const T, Space> q) const {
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
    return latest;
  }

  Needs needs_;
  Column<Real<T>, Space> mass_;
  Column<float, Space> state_;
  Column<T, Space> queries_;
  std::int64_t unobserved_ = 0;  ///< tokens appended since the last `observe`
};

}  // namespace attn::detail
