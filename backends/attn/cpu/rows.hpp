#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/simd.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// The most keys in a tile of any layout, and a multiple of each layout's.
inline constexpr int kMostTileKeys = 96;

/// The rows of one tile of keys or values: where they lie, or widened copies. A pointer per row makes pages,
/// strides and copies all look alike to the products.
template <class T>
struct Rows {
  const float* floats[kMostTileKeys];
  const T* halves[kMostTileKeys];
  bool are_halves = false;  ///< `halves` is in use, and the products widen in registers
  const T* in_order =
      nullptr;  ///< if not null, a whole tile lies end to end from here, and nothing is listed

  void point(int i, const T* row) {
    if constexpr (std::same_as<T, float>) {
      floats[i] = row;
    } else {
      halves[i] = row;
    }
  }

  /// Pads `count` rows to `padded` with the last one.
  void repeat_last(int count, int padded) {
    const int last = count > 0 ? count - 1 : 0;
    for (int i = count; i < padded; ++i) {
      if (are_halves) {
        halves[i] = halves[last];
      } else {
        floats[i] = floats[last];
      }
    }
  }

  template <class Use>
  ATTN_DETAIL_INLINE void visit(const Use& use) const {
    if constexpr (!std::same_as<T, float>) {
      if (are_halves) return use(halves);
    }
    use(floats);
  }
};

/// Copies `count` elements, `stride` apart, as floats.
template <class T>
void widen(const T* from, std::int64_t stride, int count, float* to) {
  int i = 0;
  for (; stride == 1 && i + kLanes <= count; i += kLanes) store(to + i, load(from + i));
  for (; i < count; ++i) to[i] = convert<float>(from[i * stride]);
}

/// The reverse of `widen`.
template <class T>
[[gnu::noinline]] void narrow(const float* from, int count, T* to, std::int64_t stride) {
  int i = 0;
  for (; stride == 1 && i + kLanes <= count; i += kLanes) {
    ATTN_DETAIL_INDEPENDENT
    for (int lane = 0; lane < kLanes; ++lane) to[i + lane] = convert<T>(from[i + lane]);
  }
  for (; i < count; ++i) to[i * stride] = convert<T>(from[i]);
}

/// True if the rows hold no infinity and no NaN.
template <class T>
bool all_finite(const T* const* rows, int count, int dim) {
  Floats vector_check{};
  float check = 0;
  for (int row = 0; row < count; ++row) {
    Floats row_check{};
    int c = 0;
    for (; c + kLanes <= dim; c += kLanes) row_check = fma(load(rows[row] + c), Floats{}, row_check);
    for (; c < dim; ++c) check += convert<float>(rows[row][c]) * 0;
    vector_check += row_check;
  }
  return check + sum_lanes(vector_check) == 0;
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
