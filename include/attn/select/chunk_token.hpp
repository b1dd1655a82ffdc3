#pragma once

#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/view.hpp"

namespace attn {

namespace detail {

/// A layer's keys or values, each [batch, kv_heads, tokens, dim] with contiguous rows.
template <class T, class Space>
struct FreshAndCached {
  View<const T, Space> fresh;   ///< of the tokens that are still being recomputed
  View<const T, Space> cached;  ///< of all chunks, joined
};

/// What a scorer knows of the layer and its cache.
struct BlendLayer {
  std::int32_t layer;
  std::int32_t first_position;
  std::int32_t turned;  ///< the first channels of a key, which the rotation multiplies by `factor`
  double factor;
};

/// All that a chunk's token leads to.
template <class T, class Space>
struct ChunkTables : BlendLayer {
  FreshAndCached<T, Space> keys;
  FreshAndCached<T, Space> values;
  View<const std::int32_t, Space> positions;  ///< [batch, fresh tokens]
  View<const std::int32_t, Space> starts;     ///< each chunk's first position, then the question's
};

}  // namespace detail

namespace select {

/// A chunk's token that a `Blend` may recompute, as a scorer sees it. Scorers take it as `const auto&`.
///
/// All heads share one choice, so a token has all of them. Keys are unrotated.
template <class T, class Space = Host>
class ChunkToken {
 public:
  ATTN_HD ChunkToken(const detail::ChunkTables<T, Space>& tables, std::int32_t batch, std::int32_t row)
      : all_(tables), batch_(batch), row_(row), index_(*tables.positions.at(batch, row) - start(0)) {}

  ATTN_HD std::int32_t layer() const { return all_.layer; }
  ATTN_HD std::int32_t batch() const { return batch_; }

  /// Its place in the blended text, and where that starts: 0, unless the cache was moved.
  ATTN_HD std::int32_t position() const { return start(0) + index_; }
  ATTN_HD std::int32_t first_position() const { return all_.first_position; }

  /// Which of the `chunks()` it is in.
  ATTN_HD std::int32_t chunk() const {
    std::int32_t low = 0;
    for (std::int32_t high = chunks() - 1; low < high;) {
      const std::int32_t middle = high - (high - low) / 2;
      if (start(middle) <= position()) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return low;
  }
  ATTN_HD std::int32_t chunks() const { return static_cast<std::int32_t>(all_.starts.extent(0)) - 1; }
  ATTN_HD std::int32_t index_in_chunk() const { return position() - start(chunk()); }
  ATTN_HD std::int32_t chunk_size() const { return start(chunk() + 1) - start(chunk()); }

  ATTN_HD std::int32_t kv_heads() const { return static_cast<std::int32_t>(all_.keys.fresh.extent(1)); }
  ATTN_HD std::int32_t dim() const { return static_cast<std::int32_t>(all_.keys.fresh.extent(3)); }
  ATTN_HD std::int32_t value_dim() const { return static_cast<std::int32_t>(all_.values.fresh.extent(3)); }

  /// Always 0, so that `Random` serves here too.
  ATTN_HD static std::int32_t kv_head() { return 0; }

  /// As this layer has just computed them.
  ATTN_HD Real<T> key(std::int32_t head, std::int32_t channel) const {
    return read(all_.keys.fresh, head, row_, channel);
  }
  ATTN_HD Real<T> value(std::int32_t head, std::int32_t channel) const {
    return read(all_.values.fresh, head, row_, channel);
  }

  /// As its chunk has them.
  ATTN_HD Real<T> cached_key(std::int32_t head, std::int32_t channel) const {
    return read(all_.keys.cached, head, index_, channel);
  }
  ATTN_HD Real<T> cached_value(std::int32_t head, std::int32_t channel) const {
    return read(all_.values.cached, head, index_, channel);
  }

  /// The squared distance between the two, summed over KV heads. It is that of keys rotated to one position.
  ATTN_HD Real<T> key_deviation() const {
    return static_cast<Real<T>>(all_.factor * all_.factor) * deviation(all_.keys, 0, all_.turned) +
           deviation(all_.keys, all_.turned, dim());
  }
  ATTN_HD Real<T> value_deviation() const { return deviation(all_.values, 0, value_dim()); }

 private:
  ATTN_HD std::int32_t start(std::int32_t which) const { return *all_.starts.at(which); }

  ATTN_HD Real<T> read(const View<const T, Space>& rows, std::int32_t head, std::int32_t token,
                       std::int32_t channel) const {
    return detail::convert<Real<T>>(rows.at(batch_, head, token)[channel]);
  }

  ATTN_HD Real<T> deviation(const detail::FreshAndCached<T, Space>& side, std::int32_t first,
                            std::int32_t end) const {
    Real<T> sum = 0;
    for (std::int32_t head = 0; head < kv_heads(); ++head) {
      for (std::int32_t c = first; c < end; ++c) {
        const Real<T> gap = read(side.fresh, head, row_, c) - read(side.cached, head, index_, c);
        sum += gap * gap;
      }
    }
    return sum;
  }

  const detail::ChunkTables<T, Space>& all_;
  std::int32_t batch_;
  std::int32_t row_;
  std::int32_t index_;  ///< among the tokens of all chunks
};

}  // namespace select
}  // namespace attn
