#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/simd.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// `__builtin_prefetch`'s locality for the second cache.
inline constexpr int kIntoL2 = 2;

/// The channels of a key and of a value, and the bytes that they take.
struct RowSizes {
  int dim;
  int value_dim;
  int key_bytes;
  int value_bytes;
};

/// Fetches the next tile while this one is computed. Decoding reads every byte once, and would otherwise take
/// turns between waiting for memory and leaving it idle.
///
/// The products call `step()` in their innermost loops, and it walks K and V side by side in address order.
/// Fetching in bursts stalls the arithmetic, and any other order loses the help of the hardware's prefetcher.
class Lookahead {
 public:
  struct Row {
    const void* key;
    const void* value;
  };

  /// Lines that go from memory straight into L1 leave a Zen 4 core a third slower than those that stop in L2.
  /// So with AVX-512 they go on into L1 only after a lag of 8 KiB, or of half a tile.
  static constexpr bool kStopsInL2 = kLanes == 16;
  static constexpr int kMostLag = kStopsInL2 ? 16 : 0;
  static constexpr int lag_for(int row_bytes) { return smaller(kMostLag, (8 << 10) / larger(row_bytes, 1)); }

  /// Spends `steps` steps on each of `count` rows, whose keys and values have these sizes. Until then it
  /// stays on one address. The list must also hold the `lag` rows before `rows`.
  void aim(const Row* rows, int count, int steps, int key_bytes, int value_bytes, int lag = 0) {
    lag_ = lag;
    move_to(rows);
    next_ = rows + 1;
    end_ = rows + count;
    key_stride_ = (key_bytes + steps - 1) / steps;
    value_stride_ = (value_bytes + steps - 1) / steps;
    steps_ = left_ = steps;
  }

  /// A step goes with up to four vectors of K or V, so it fetches two of each, of elements of this size.
  template <int ElementBytes>
  ATTN_DETAIL_INLINE void step() {
    ATTN_DETAIL_UNROLL
    for (int offset = 0; offset < 2 * kLanes * ElementBytes; offset += 64) {
      if constexpr (kStopsInL2) {
        __builtin_prefetch(key_ + offset, 0, kIntoL2);
        __builtin_prefetch(value_ + offset, 0, kIntoL2);
      }
      const std::intptr_t back = kStopsInL2 ? back_ : 0;
      __builtin_prefetch(key_ + back + offset);
      __builtin_prefetch(value_ + back + offset);
    }
    key_ += key_stride_;
    value_ += value_stride_;
    if (--left_ == 0) [[unlikely]] {
      left_ = steps_;
      move_to(next_ < end_ ? next_++ : end_ - 1);
    }
  }

 private:
  ATTN_DETAIL_INLINE void move_to(const Row* row) {
    key_ = static_cast<const char*>(row->key);
    value_ = static_cast<const char*>(row->value);
    // There are no registers for two more addresses. Values mostly lie as their keys do.
    if constexpr (kStopsInL2)
      back_ = reinterpret_cast<std::intptr_t>(row[-lag_].key) - reinterpret_cast<std::intptr_t>(key_);
  }

  static constexpr char kNothing[128] = {};
  static constexpr Row kIdle{kNothing, kNothing};

  const char* key_ = kNothing;
  const char* value_ = kNothing;
  std::intptr_t back_ = 0;  ///< from these to the row that goes on into L1
  std::int64_t lag_ = 0;
  const Row* next_ = &kIdle + 1;
  const Row* end_ = &kIdle + 1;
  std::int64_t key_stride_ = 0;
  std::int64_t value_stride_ = 0;
  int steps_ = 1 << 30;
  int left_ = 1 << 30;
};

/// Where the rows of this tile and of the next lie. Those listed to be fetched ahead need not be found again.
template <int TileKeys>
class RowLists {
 public:
  void move_to(Head head, Range indices) {
    has_own_ = head.batch == head_.batch && head.kv_head == head_.kv_head && indices.min == next_.min &&
               indices.max <= next_.max;
    is_whole_ = indices.max - indices.min + 1 == TileKeys;
    head_ = head;
    next_ = {0, -1};
    own_ = 1 - own_;
  }

  /// True if `own()` was filled as the last tile's `next()`.
  bool has_own() const { return has_own_; }
  Lookahead::Row* own() { return rows_[own_] + kLag; }
  Lookahead::Row* next() { return rows_[1 - own_] + kLag; }

  /// Also lists this tile's last rows before `next()`, for the look-ahead's lag.
  void next_is_filled(std::int32_t first, int count) {
    next_ = {first, first + count - 1};
    if (has_own_ && is_whole_) {
      std::copy_n(own() + TileKeys - kLag, kLag, next() - kLag);
    } else {
      std::fill_n(next() - kLag, kLag, *next());
    }
  }

 private:
  static constexpr int kLag = Lookahead::kMostLag;

  Lookahead::Row rows_[2][kLag + TileKeys];
  Head head_;
  Range next_{0, -1};
  int own_ = 0;
  bool has_own_ = false;
  bool is_whole_ = false;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
