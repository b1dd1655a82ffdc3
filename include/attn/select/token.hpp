#pragma once

#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/policy.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"

namespace attn {

namespace detail {

/// All that a scorer may read. Views of what it did not ask for are absent.
template <class CacheSource, class R>
struct Evidence {
  using T = typename CacheSource::Value;
  using Space = typename CacheSource::Space;

  CacheSource source;
  SourceShape shape;
  R rotation;
  std::int32_t layer = 0;
  View<const Real<T>, Space> mass = {};
  View<const Real<T>, Space> recent_mass = {};
  View<const T, Space> queries = {};
  View<const T, Space> rotated_queries = {};
  View<float, Space> state = {};
};

}  // namespace detail

namespace select {

/// One cached token of one KV head, as a scorer sees it. Scorers take it as `const auto&`.
///
/// The members marked with a need give NaN unless the scorer's `needs()` asks for it, and eviction refuses
/// NaN.
template <class Evidence>
class Token {
 public:
  ATTN_HD Token(const Evidence& evidence, Head head, std::int32_t index)
      : all_(evidence), head_(head), index_(index) {}

  ATTN_HD std::int32_t layer() const { return all_.layer; }
  ATTN_HD std::int32_t batch() const { return head_.batch; }
  ATTN_HD std::int32_t kv_head() const { return head_.kv_head; }

  /// Its rank in time among the head's `count()` tokens.
  ATTN_HD std::int32_t index() const { return index_; }
  ATTN_HD std::int32_t count() const { return all_.source.count(head_); }

  /// Its place in the text.
  ATTN_HD std::int32_t position() const { return all_.source.position(head_, index_); }

  /// Another token of the same head; `index` must be below `count()`.
  ATTN_HD Token at(std::int32_t index) const { return {all_, head_, index}; }

  ATTN_HD std::int32_t dim() const { return static_cast<std::int32_t>(all_.shape.dim); }
  ATTN_HD std::int32_t value_dim() const { return static_cast<std::int32_t>(all_.shape.value_dim); }

  /// The key as attention sees it, and as it was before rotation. The one that the cache does not store is
  /// worked out when it is read.
  ATTN_HD float key(std::int32_t channel) const {
    return is_rotated() ? stored(channel) : turned(channel, 1);
  }
  ATTN_HD float unrotated_key(std::int32_t channel) const {
    return is_rotated() ? turned(channel, -1) : stored(channel);
  }

  ATTN_HD float value(std::int32_t channel) const {
    return static_cast<float>(all_.source.value(head_, index_, channel));
  }

  /// Needs `mass`: its attention weight, summed over all queries so far and averaged over the group's heads.
  ATTN_HD float mass() const { return read(all_.mass); }

  /// Needs `recent_mass`: the same, as a mean over the latest `queries()` queries.
  ATTN_HD float recent_mass() const { return read(all_.recent_mass) / static_cast<float>(queries()); }

  /// Needs `queries`: how many are kept, and how many query heads share this KV head.
  ATTN_HD std::int32_t queries() const { return static_cast<std::int32_t>(all_.queries.extent(2)); }
  ATTN_HD std::int32_t group() const {
    return static_cast<std::int32_t>(all_.queries.extent(1) / all_.shape.kv_heads);
  }

  /// Needs `queries`: the `which`th kept query, oldest first, of the group's `member`th head.
  ATTN_HD float query(std::int32_t member, std::int32_t which, std::int32_t channel) const {
    return read_query(all_.rotated_queries, member, which, channel);
  }
  ATTN_HD float unrotated_query(std::int32_t member, std::int32_t which, std::int32_t channel) const {
    return read_query(all_.queries, member, which, channel);
  }

  /// Needs `state`: a number that starts at 0 and outlasts evictions. Tokens are scored in parallel, so a
  /// scorer may use only its own token's.
  ATTN_HD float state() const { return read(all_.state); }
  ATTN_HD void set_state(float state) const {
    if (all_.state.given()) *all_.state.at(head_.batch, head_.kv_head, index_) = state;
  }

 private:
  ATTN_HD bool is_rotated() const { return all_.source.encoding.rotation != 0; }

  ATTN_HD float stored(std::int32_t channel) const {
    return static_cast<float>(all_.source.key(head_, index_, channel));
  }

  ATTN_HD float turned(std::int32_t channel, double direction) const {
    const Pairing pairing = all_.rotation.pairing();
    if (channel >= pairing.dim) return stored(channel);
    const std::int32_t gap = pairing.interleaved ? 1 : pairing.dim / 2;
    const std::int32_t pair = pairing.interleaved ? channel / 2 : channel % gap;
    const std::int32_t where = all_.source.encoding.within_cache ? index_ : position();
    const detail::CosSin turn = detail::cos_sin(
        direction * detail::angle_of(all_.rotation, pair, {head_.batch, head_.kv_head, where}));
    const double factor = detail::attention_factor_of(all_.rotation);
    const double partner = channel / gap % 2 == 0 ? -stored(channel + gap) : stored(channel - gap);
    return static_cast<float>((stored(channel) * turn.cos + partner * turn.sin) *
                              (direction > 0 ? factor : 1 / factor));
  }

  template <class Table>
  ATTN_HD float read(const Table& table) const {
    return table.given() ? static_cast<float>(*table.at(head_.batch, head_.kv_head, index_))
                         : detail::kNotANumber;
  }

  template <class Table>
  ATTN_HD float read_query(const Table& table, std::int32_t member, std::int32_t which,
                           std::int32_t channel) const {
    if (!table.given()) return detail::kNotANumber;
    return detail::convert<float>(*table.at(head_.batch, head_.kv_head * group() + member, which, channel));
  }

  const Evidence& all_;
  Head head_;
  std::int32_t index_;
};

}  // namespace select
}  // namespace attn
