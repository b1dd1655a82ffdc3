#pragma once

#include <cstdint>

#include "attn/cache/source.hpp"
#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"

namespace attn {

namespace detail {

/// All that a token leads to. Views of what the scorer did not ask for are absent.
template <class T, class Space>
struct TokenTables {
  HeldTokens<Space> held;
  Placed<const T, Space> keys = {};  ///< of these three, only the one side is read
  Placed<const T, Space> unrotated_keys = {};
  Placed<const T, Space> values = {};
  std::int32_t layer = 0;
  std::int32_t first_position = 0;
  View<const Real<T>, Space> mass = {};
  View<const Real<T>, Space> recent_mass = {};
  View<const Real<T>, Space> distant_mass = {};
  View<const T, Space> queries = {};
  View<const T, Space> unrotated_queries = {};
  View<float, Space> state = {};
};

/// The index of a head's first token at or after a position. It tries `guess` before it searches.
template <class Space>
ATTN_HD std::int32_t first_from(const HeldTokens<Space>& held, Head head, std::int32_t position,
                                std::int32_t guess) {
  if (guess < held.count(head) && held.position(head, guess) == position) return guess;
  return keys_before(held, head, position);
}

}  // namespace detail

namespace select {

/// One cached token of one KV head, as a scorer sees it. Scorers take it as `const auto&`.
///
/// What the scorer's `needs()` does not ask for reads as NaN, and eviction refuses NaN.
template <class T, class Space = Host>
class Token {
 public:
  ATTN_HD ATTN_DETAIL_INLINE Token(const detail::TokenTables<T, Space>& tables, Head head, std::int32_t index)
      : all_(tables),
        head_(head),
        index_(index),
        key_(row_in(tables.keys, tables.keys.keys)),
        unrotated_key_(row_in(tables.unrotated_keys, tables.unrotated_keys.keys)),
        value_(row_in(tables.values, tables.values.values)) {}

  ATTN_HD std::int32_t layer() const { return all_.layer; }
  ATTN_HD std::int32_t batch() const { return head_.batch; }
  ATTN_HD std::int32_t kv_head() const { return head_.kv_head; }
  ATTN_HD std::int32_t kv_heads() const { return static_cast<std::int32_t>(all_.held.extents.kv_heads); }

  /// Its rank in time among the head's `count()` tokens.
  ATTN_HD std::int32_t index() const { return index_; }
  ATTN_HD std::int32_t count() const { return all_.held.count(head_); }

  /// Its place in the text, and how many tokens have come since.
  ATTN_HD std::int32_t position() const { return all_.held.position(head_, index_); }
  ATTN_HD std::int32_t age() const { return all_.held.end_position(head_) - 1 - position(); }

  /// Where the text starts: 0, unless the cache was moved.
  ATTN_HD std::int32_t first_position() const { return all_.first_position; }

  /// Another token of the same head, or below of the same sequence. `index` must be one that it holds.
  ATTN_HD ATTN_DETAIL_INLINE Token at(std::int32_t index) const { return {all_, head_, index}; }
  ATTN_HD ATTN_DETAIL_INLINE Token at(std::int32_t kv_head, std::int32_t index) const {
    return {all_, {head_.batch, kv_head}, index};
  }

  /// The index that another KV head has for this place in the text, or -1 if it has evicted it.
  ATTN_HD std::int32_t index_in(std::int32_t kv_head) const {
    const Head other{head_.batch, kv_head};
    const std::int32_t found = detail::first_from(all_.held, other, position(), index_);
    return found < all_.held.count(other) && all_.held.position(other, found) == position() ? found : -1;
  }

  ATTN_HD std::int32_t dim() const { return static_cast<std::int32_t>(all_.held.extents.dim); }
  ATTN_HD std::int32_t value_dim() const { return static_cast<std::int32_t>(all_.held.extents.value_dim); }

  /// The key as attention sees it.
  ATTN_HD float key(std::int32_t channel) const { return read(key_, all_.keys.keys, channel); }
  ATTN_HD float value(std::int32_t channel) const { return read(value_, all_.values.values, channel); }

  /// Needs `unrotated_keys`.
  ATTN_HD float unrotated_key(std::int32_t channel) const {
    return read(unrotated_key_, all_.unrotated_keys.keys, channel);
  }

  /// Needs `mass`: its attention weight, summed over all queries so far and averaged over the group's heads.
  ATTN_HD float mass() const { return entry(all_.mass); }

  /// Needs `recent_mass`: the same, as a mean over the latest `queries()` queries.
  ATTN_HD float recent_mass() const { return entry(all_.recent_mass) / static_cast<float>(queries()); }

  /// Needs `distance`: the same, summed over those of the `queries()` that lie that far after it.
  ATTN_HD float distant_mass() const { return entry(all_.distant_mass); }

  /// Needs `queries`: how many are kept, and how many query heads share this KV head. Without it both are 1,
  /// so that a loop over them meets a NaN and does not sum to 0.
  ATTN_HD std::int32_t queries() const { return at_least_one(all_.unrotated_queries.extent(2)); }
  ATTN_HD std::int32_t group() const {
    return at_least_one(static_cast<std::int32_t>(all_.unrotated_queries.extent(1)) / kv_heads());
  }

  /// Needs `queries`: the `which`th kept query, oldest first, of the group's `member`th head.
  ATTN_HD float query(std::int32_t member, std::int32_t which, std::int32_t channel) const {
    return read_query(all_.queries, member, which, channel);
  }
  ATTN_HD float unrotated_query(std::int32_t member, std::int32_t which, std::int32_t channel) const {
    return read_query(all_.unrotated_queries, member, which, channel);
  }

  /// Needs `state`: a number that starts at 0 and outlasts evictions. Tokens are scored in parallel, so a
  /// scorer may use only its own token's.
  ATTN_HD float state() const { return entry(all_.state); }
  ATTN_HD void set_state(float state) const {
    if (all_.state.given()) *all_.state.at(head_.batch, head_.kv_head, index_) = state;
  }

  /// Its entry in a table of [batch, kv_heads, tokens], or of those and one more axis.
  template <class E>
  ATTN_HD float entry(const View<E, Space>& table, std::int32_t column = 0) const {
    return table.given() ? static_cast<float>(*table.at(head_.batch, head_.kv_head, index_, column))
                         : detail::kNotANumber;
  }

  /// Its head's entry in a table of [batch, kv_heads, columns].
  template <class E>
  ATTN_HD E head_entry(const View<const E, Space>& table, std::int32_t column) const {
    return *table.at(head_.batch, head_.kv_head, column);
  }

 private:
  using Rows = View<const T, Space>;

  ATTN_HD ATTN_DETAIL_INLINE const T* row_in(const detail::Placed<const T, Space>& placed,
                                             const Rows& side) const {
    if (!side.given()) return nullptr;
    const detail::Slot slot = placed.slots(head_, index_);
    return side.at(slot.page, head_.kv_head, slot.row);
  }

  ATTN_HD static std::int32_t at_least_one(std::int64_t count) {
    return count > 0 ? static_cast<std::int32_t>(count) : 1;
  }

  ATTN_HD static float read(const T* row, const Rows& side, std::int32_t channel) {
    return row != nullptr ? detail::convert<float>(row[channel * side.stride(3)]) : detail::kNotANumber;
  }

  ATTN_HD float read_query(const Rows& table, std::int32_t member, std::int32_t which,
                           std::int32_t channel) const {
    if (!table.given()) return detail::kNotANumber;
    return detail::convert<float>(*table.at(head_.batch, head_.kv_head * group() + member, which, channel));
  }

  const detail::TokenTables<T, Space>& all_;
  Head head_;
  std::int32_t index_;
  const T* key_;
  const T* unrotated_key_;
  const T* value_;
};

}  // namespace select
}  // namespace attn
