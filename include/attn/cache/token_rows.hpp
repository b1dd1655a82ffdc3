#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/cache/storage.hpp"
#include "attn/core/error.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/ops/checks.hpp"

namespace attn {

/// Stands in for v in a cache's `append`: each value is the last `dim` channels of its key as stored, and
/// takes no memory of its own.
struct ValuesInKeys {
  std::int64_t dim = 0;
};

namespace detail {

template <class Space>
struct NumberToken {
  View<std::int32_t, Space> positions;
  View<const std::int32_t, Space> from;  ///< if absent, each token's index
  std::int32_t offset;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, positions.extent(1), positions.extent(2));
    *positions.at(at.batch, at.head, at.token) =
        offset + (from.given() ? *from.at(at.batch, at.head, at.token) : at.token);
  }
};

/// The keys, values and positions of a dense cache, with room for more. Copies share the memory, and no
/// change touches a token that an earlier copy holds.
template <class T, class Space>
class TokenRows {
 public:
  bool given() const { return keys_.given(); }
  std::int64_t size() const { return size_; }

  View<const T, Space> keys() const { return keys_.first(size_); }
  View<const std::int32_t, Space> positions() const { return positions_.first(size_); }
  View<const T, Space> values() const {
    if (values_.given() || !given()) return values_.first(size_);
    return keys().slice(3, keys().extent(3) - value_dim_, value_dim_);
  }

  /// The latest tokens' keys, for whoever has just appended them.
  View<T, Space> last_keys(std::int64_t tokens) { return keys_.view().slice(2, size_ - tokens, tokens); }

  CacheBytes bytes() const {
    if (capacity() == 0) return {};
    const std::int64_t pair = (keys_.bytes() + values_.bytes()) / capacity();
    const std::int64_t position = positions_.bytes() / capacity();
    return {pair * size_, position * size_, (pair + position) * (capacity() - size_)};
  }

  void hand_over(Space space) const {
    keys_.hand_over(space);
    values_.hand_over(space);
    positions_.hand_over(space);
  }

  TokenRows clone() const {
    TokenRows own = *this;
    own.keys_ = keys_.clone();
    own.values_ = values_.clone();
    own.positions_ = positions_.clone();
    return own;
  }

  /// With more tokens, at positions from `first`. If `v` is absent, the values are the keys' last `value_dim`
  /// channels. A full cache grows by at least its capacity over `slowness`.
  template <class B>
  TokenRows appended(const B& backend, View<const T, Space> k, View<const T, Space> v, std::int64_t value_dim,
                     std::int32_t first, std::int64_t slowness) const {
    const std::int64_t tokens = k.extent(2);
    TokenRows next = *this;
    if (!given()) {
      next.value_dim_ = value_dim;
      next.resize(backend, k.shape(), v.given(), tokens);
    } else {
      check_alike(k.shape(), v.given(), value_dim);
      if (size_ + tokens > capacity()) {
        next.resize(backend, k.shape(), v.given(),
                    std::max(size_ + tokens, capacity() + capacity() / slowness));
      }
    }
    copy(backend, k, next.keys_.view().slice(2, size_, tokens));
    if (v.given()) copy(backend, v, next.values_.view().slice(2, size_, tokens));
    const auto numbers = next.positions_.view().slice(2, size_, tokens);
    backend.for_each(numbers.size(), 1, NumberToken<Space>{numbers, {}, first});
    next.size_ += tokens;
    return next;
  }

  /// With just the tokens at `indices`, [batch, kv_heads, kept].
  template <class B>
  TokenRows gathered(const B& backend, View<const std::int32_t, Space> indices) const {
    TokenRows kept = *this;
    kept.keys_ = keys_.gathered(backend, indices);
    kept.values_ = values_.gathered(backend, indices);
    kept.positions_ = positions_.gathered(backend, indices);
    kept.size_ = indices.extent(2);
    return kept;
  }

  template <class B>
  TokenRows fitted(const B& backend) const {
    TokenRows tight = *this;
    if (capacity() > size_) tight.resize(backend, keys().shape(), values_.given(), size_);
    return tight;
  }

  /// With `offset` added to each position.
  template <class B>
  TokenRows shifted(const B& backend, std::int32_t offset) const {
    TokenRows next = *this;
    next.positions_ = zeros<std::int32_t>(backend, positions_.view().shape());
    const auto numbers = next.positions_.view().slice(2, 0, size_);
    backend.for_each(numbers.size(), 1, NumberToken<Space>{numbers, positions(), offset});
    return next;
  }

  template <class B>
  TokenRows with_keys(const B& backend, View<const T, Space> k) const {
    TokenRows next = *this;
    next.keys_ = zeros<T>(backend, keys_.view().shape());
    copy(backend, k, next.last_keys(size_));
    return next;
  }

 private:
  std::int64_t capacity() const { return keys_.view().extent(2); }

  void check_alike(const Shape& k, bool has_values, std::int64_t value_dim) const {
    const Shape held = keys().shape();
    check_shape("append", "k", k, {held[0], held[1], k[2], held[3]});
    if (has_values != values_.given()) {
      fail<ArgumentError>("append: v is ", has_values ? "a tensor" : "ValuesInKeys", "; expected ",
                          has_values ? "ValuesInKeys" : "a tensor", ", as at the cache's first append");
    }
    check_shape("append", "v", {k[0], k[1], k[2], value_dim}, {k[0], k[1], k[2], value_dim_});
  }

  template <class B>
  void resize(const B& backend, const Shape& k, bool has_values, std::int64_t room) {
    keys_ = keys_.extended(backend, size_, {k[0], k[1], room, k[3]});
    if (has_values) values_ = values_.extended(backend, size_, {k[0], k[1], room, value_dim_});
    positions_ = positions_.extended(backend, size_, {k[0], k[1], room});
  }

  Column<T, Space> keys_;
  Column<T, Space> values_;  ///< absent if they lie in the keys
  Column<std::int32_t, Space> positions_;
  std::int64_t value_dim_ = 0;
  std::int64_t size_ = 0;
};

}  // namespace detail
}  // namespace attn
