#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/simd.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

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

  /// Spends `steps` steps on each of `count` rows, whose keys and values have these sizes. Until then it
  /// stays on one address.
  void aim(const Row* rows, int count, int steps, int key_bytes, int value_bytes) {
    move_to(rows[0]);
    next_ = rows + 1;
    end_ = rows + count;
    key_stride_ = (key_bytes + steps - 1) / steps;
    value_stride_ = (value_bytes + steps - 1) / steps;
    steps_ = left_ = steps;
  }

  ATTN_DETAIL_INLINE void step() {
    // A step goes with up to four vectors of K or V, so two of each must be fetched.
    ATTN_DETAIL_UNROLL
    for (int offset = 0; offset < 2 * static_cast<int>(sizeof(Floats)); offset += 64) {
      __builtin_prefetch(key_ + offset);
      __builtin_prefetch(value_ + offset);
    }
    key_ += key_stride_;
    value_ += value_stride_;
    if (--left_ == 0) [[unlikely]] {
      left_ = steps_;
      move_to(next_ < end_ ? *next_++ : end_[-1]);
    }
  }

 private:
  ATTN_DETAIL_INLINE void move_to(Row row) {
    key_ = static_cast<const char*>(row.key);
    value_ = static_cast<const char*>(row.value);
  }

  static constexpr char kNothing[128] = {};
  static constexpr Row kIdle{kNothing, kNothing};

  const char* key_ = kNothing;
  const char* value_ = kNothing;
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
    head_ = head;
    next_ = {0, -1};
    own_ = 1 - own_;
  }

  /// True if `own()` was filled as the last tile's `next()`.
  bool has_own() const { return has_own_; }
  Lookahead::Row* own() { return rows_[own_]; }
  Lookahead::Row* next() { return rows_[1 - own_]; }
  void next_is_filled(std::int32_t first, int count) { next_ = {first, first + count - 1}; }

 private:
  Lookahead::Row rows_[2][TileKeys];
  Head head_;
  Range next_{0, -1};
  int own_ = 0;
  bool has_own_ = false;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
