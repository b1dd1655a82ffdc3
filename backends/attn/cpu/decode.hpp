#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/core/codes.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/placed.hpp"
#include "attn/cpu/simd.hpp"

// Reads the codes of a quantised cache, a vector at a time.

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// The source of a quantised cache: each head's first `coded` stored tokens lie in `codes`.
template <class Source>
concept CodedSource = PlacedSource<Source> && requires(const Source& source, Head head) {
  source.coded(head);
  source.codes.slots;
};

template <PlacedSource Source>
std::int32_t coded_count([[maybe_unused]] const Source& source, [[maybe_unused]] Head head) {
  if constexpr (CodedSource<Source>) {
    return source.coded(head);
  } else {
    return 0;
  }
}

template <PlacedSource Source>
bool is_coded(const Source& source, Head head, std::int32_t index) {
  return source.stored_index(head, index) < coded_count(source, head);
}

/// Points into a row of codes. With 4 bits, it moves by even numbers of channels only.
template <int Bits>
struct Codes {
  const std::uint8_t* at;

  ATTN_DETAIL_INLINE Codes operator+(std::int64_t channels) const {
    return {at + (channels >> (Bits == 4 ? 1 : 0))};
  }
};

template <int Bits>
ATTN_DETAIL_INLINE Floats load(Codes<Bits> codes) {
  return Bits == 8 ? load_bytes(codes.at) : load_nibbles(codes.at);
}

/// Codes that share a grid, and load as the numbers that they stand for.
template <int Bits>
struct CodesOnGrid {
  Codes<Bits> codes;
  const std::uint8_t* grid;

  ATTN_DETAIL_INLINE CodesOnGrid operator+(std::int64_t channels) const { return {codes + channels, grid}; }
};

template <int Bits>
ATTN_DETAIL_INLINE Floats load(CodesOnGrid<Bits> from) {
  const Grid grid = read_grid(from.grid);
  return fma(load(from.codes), splat(grid.scale), splat(grid.minimum));
}

/// Writes a row's channels from `first` to before `end`. `grids` gives `scales(c)` and `minima(c)`,
/// vectors from channel c on, and that channel's own `grid(c)`.
template <class Grids>
ATTN_DETAIL_INLINE void decode_channels(const std::uint8_t* row, Coding coding, Grids grids, int first,
                                        int end, float* to) {
  int c = first;
  const auto vectors = [&](auto codes) {
    for (; c + kLanes <= end; c += kLanes)
      store(to + (c - first), fma(load(codes + c), grids.scales(c), grids.minima(c)));
  };
  if (coding.bits == 8) {
    vectors(Codes<8>{row});
  } else {
    if (c % 2 == 1) {
      *to = grids.grid(c)(coding.code(row, c));
      ++c;
    }
    vectors(Codes<4>{row});
  }
  for (; c < end; ++c) to[c - first] = grids.grid(c)(coding.code(row, c));
}

/// Writes the channels of a key from `first` on.
inline void decode_key(const std::uint8_t* row, const float* block, Coding coding, int dim, int first,
                       float* to) {
  struct Grids {
    const float* block;
    int dim;

    Floats scales(int c) const { return load(block + c); }
    Floats minima(int c) const { return load(block + dim + c); }
    Grid grid(int c) const { return key_grid(block, dim, c); }
  };
  decode_channels(row, coding, Grids{block, dim}, first, dim, to);
}

inline void decode_value(const std::uint8_t* row, Coding coding, int dim, float* to) {
  struct Grids {
    Grid shared;

    Floats scales(int /*c*/) const { return splat(shared.scale); }
    Floats minima(int /*c*/) const { return splat(shared.minimum); }
    Grid grid(int /*c*/) const { return shared; }
  };
  for (int nth = 0, first = 0; first < dim; ++nth, first += coding.group) {
    const Grids grids{read_grid(row + coding.grid_offset(dim, nth))};
    decode_channels(row, coding, grids, first, std::min(dim, first + coding.group), to + first);
  }
}

/// Writes a coded token's key, or its value, as floats.
template <bool Keys, CodedSource Source>
void decode_row(const Source& source, Head head, std::int32_t index, float* to) {
  const std::int32_t stored = source.stored_index(head, index);
  if (Keys || !source.codes.values.given()) {
    decode_key(source.codes.key(head, stored), source.block(head, stored), source.coding,
               static_cast<int>(source.extents.dim), Keys ? 0 : source.first_value_channel(), to);
  } else {
    decode_value(source.codes.value(head, stored), source.coding, static_cast<int>(source.extents.value_dim),
                 to);
  }
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
