#pragma once

#include <cstdint>

#include "attn/core/codes.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"
#include "attn/cuda/simt.hpp"

// A few channels of a quantised cache's token, for one lookup and one load of codes. The source's `key` and
// `value` take both for each channel.

namespace attn::detail::gpu {

template <class Source>
concept HasCodedChunks = requires(const Source& source, Head head) {
  source.coding.code(source.codes.key(head, source.coded(head)), 0);
};

/// It decodes only when asked, since a chunk of floats would take registers that the main loop needs.
struct CodedChunk {
  const float* scales = nullptr;  ///< null if the token is not coded, or its bytes are not aligned
  std::uint64_t codes = 0;        ///< the first in the lowest bits
  int bits = 0;
  int step = 0;        ///< from one channel's scale to the next one's
  int to_minimum = 0;  ///< from a scale

  ATTN_DETAIL_DEVICE float operator()(int i) const {
    const Grid grid{scales[i * step], scales[i * step + to_minimum]};
    return grid(static_cast<int>(codes >> (i * bits)) & ((1 << bits) - 1));
  }
};

/// `Count` channels, 4 or 8, from a multiple of `Count`.
template <int Count>
class CodedChunks {
 public:
  template <class Source>
  ATTN_DETAIL_DEVICE static CodedChunk key(const Source& source, Head head, std::int32_t index, int channel) {
    const std::int32_t stored = source.stored_index(head, index);
    if (stored >= source.coded(head)) return {};
    return load(source.coding.bits, source.codes.key(head, stored), channel,
                source.block(head, stored) + channel, 1, static_cast<int>(source.extents.dim));
  }

  template <class Source>
  ATTN_DETAIL_DEVICE static CodedChunk value(const Source& source, Head head, std::int32_t index,
                                             int channel) {
    if (!source.codes.values.given()) {
      const std::int32_t first = source.first_value_channel();
      return first % Count == 0 ? key(source, head, index, first + channel) : CodedChunk{};
    }
    const std::int32_t stored = source.stored_index(head, index);
    if (stored >= source.coded(head) || source.coding.group % Count != 0) return {};
    const std::uint8_t* const row = source.codes.value(head, stored);
    const std::uint8_t* const grid =
        row + source.coding.grid_offset(source.extents.value_dim, channel / source.coding.group);
    if (!is_aligned(grid, sizeof(float))) return {};
    return load(source.coding.bits, row, channel, reinterpret_cast<const float*>(grid), 0, 1);
  }

 private:
  ATTN_DETAIL_DEVICE static bool is_aligned(const void* address, std::uintptr_t bytes) {
    return (reinterpret_cast<std::uintptr_t>(address) & (bytes - 1)) == 0;
  }

  ATTN_DETAIL_DEVICE static CodedChunk load(int bits, const std::uint8_t* row, int channel,
                                            const float* scales, int step, int to_minimum) {
    const int bytes = Count * bits / 8;
    const std::uint8_t* const from = row + channel * bits / 8;
    if (!is_aligned(from, static_cast<std::uintptr_t>(bytes))) return {};
    CodedChunk chunk{scales, 0, bits, step, to_minimum};
    if (bytes == 8) {
      chunk.codes = *reinterpret_cast<const std::uint64_t*>(from);
    } else if (bytes == 4) {
      chunk.codes = *reinterpret_cast<const std::uint32_t*>(from);
    } else {
      chunk.codes = *reinterpret_cast<const std::uint16_t*>(from);
    }
    return chunk;
  }
};

}  // namespace attn::detail::gpu
