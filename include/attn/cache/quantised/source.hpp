#pragma once

#include <cstdint>

#include "attn/cache/source.hpp"
#include "attn/core/codes.hpp"
#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"

namespace attn::detail {

/// The tile source of every quantised cache. Each head's first `coded` stored tokens are codes, and the rest
/// lie in `rows` as they came.
template <class T, class MemorySpace>
struct QuantisedSource : HeldTokens<MemorySpace> {
  using Value = T;
  using Space = MemorySpace;

  Placed<const T, Space> rows;
  PerHead<Space> coded = {};
  Coding coding = {};
  Placed<const std::uint8_t, Space> codes = {};  ///< without values if they lie in the keys
  Placed<const float, Space> blocks = {};        ///< the keys' grids
  Placed<const std::int32_t, Space> block_numbers = {};

  /// The grids of a coded token's key.
  ATTN_HD const float* block(Head head, std::int32_t stored) const {
    return blocks.key(head, *block_numbers.key(head, stored));
  }

  ATTN_HD Real<T> key(Head head, std::int32_t index, std::int32_t channel) const {
    const std::int32_t stored = this->stored_index(head, index);
    const std::int32_t recent = stored - coded(head);
    if (recent >= 0) return convert<Real<T>>(rows.key(head, recent)[channel * rows.keys.stride(3)]);
    const Grid grid = key_grid(block(head, stored), this->extents.dim, channel);
    return grid(coding.code(codes.key(head, stored), channel));
  }

  ATTN_HD Real<T> value(Head head, std::int32_t index, std::int32_t channel) const {
    const std::int32_t stored = this->stored_index(head, index);
    const std::int32_t recent = stored - coded(head);
    if (recent >= 0) return convert<Real<T>>(rows.value(head, recent)[channel * rows.values.stride(3)]);
    if (!codes.values.given()) return key(head, index, first_value_channel() + channel);
    const std::uint8_t* const row = codes.value(head, stored);
    const Grid grid = read_grid(row + coding.grid_offset(this->extents.value_dim, channel / coding.group));
    return grid(coding.code(row, channel));
  }

  /// Null for a coded token.
  ATTN_HD const T* key_row(Head head, std::int32_t index) const {
    const std::int32_t recent = this->stored_index(head, index) - coded(head);
    return recent >= 0 && rows.keys.stride(3) == 1 ? rows.key(head, recent) : nullptr;
  }

  ATTN_HD const T* value_row(Head head, std::int32_t index) const {
    const std::int32_t recent = this->stored_index(head, index) - coded(head);
    return recent >= 0 && rows.values.stride(3) == 1 ? rows.value(head, recent) : nullptr;
  }

  /// Where values that lie in the keys start.
  ATTN_HD std::int32_t first_value_channel() const {
    return static_cast<std::int32_t>(this->extents.dim - this->extents.value_dim);
  }
};

}  // namespace attn::detail
