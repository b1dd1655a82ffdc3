#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"

namespace attn::detail {

/// What kernels read of a `DenseCache`.
template <class T, class Space>
struct DenseCacheSource : DenseSource<T, Space> {
  KeyEncoding encoding;
  std::int32_t seen;

  ATTN_HD std::int32_t end_position(Head /*head*/) const { return seen; }
  std::int64_t length() const { return seen; }

  /// A cache is in time order, so the ends are the bounds.
  ATTN_HD Range position_range(Head head, Range indices) const {
    return {this->position(head, indices.min), this->position(head, indices.max)};
  }
};

}  // namespace attn::detail
