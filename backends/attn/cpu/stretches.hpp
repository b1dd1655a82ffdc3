#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/lookahead.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// `Lookahead` for the wide products, whose loops have no registers to spare for one. Each block of a product
/// fetches one stretch of the next tile: a few of its keys, or of its values, that lie end to end.
class Stretches {
 public:
  struct Stretch {
    const char* at = "";
    std::int64_t stride = 0;

    ATTN_DETAIL_INLINE void step() {
      __builtin_prefetch(at);
      at += stride;
    }
  };

  /// Spreads `count` rows over about `blocks` blocks.
  void aim(const Lookahead::Row* rows, int count, int blocks, int key_bytes, int value_bytes) {
    rows_ = rows;
    count_ = count;
    most_rows_ = larger(2, (2 * count + blocks - 1) / blocks);  // finding a stretch takes time too
    keys_ = {true, key_bytes, 0};
    values_ = {false, value_bytes, 0};
  }

  /// The next stretch, to be walked in `steps` steps.
  ATTN_DETAIL_INLINE Stretch next(int steps) { return values_.done < count_ ? take(steps) : Stretch{}; }

 private:
  struct Cursor {
    bool is_keys = false;
    int bytes = 0;
    int done = 0;

    const void* side(const Lookahead::Row& row) const { return is_keys ? row.key : row.value; }
  };

  [[gnu::noinline]] Stretch take(int steps) {
    Cursor& behind = keys_.done <= values_.done ? keys_ : values_;
    const Lookahead::Row* const first = rows_ + behind.done;
    const auto* const start = static_cast<const char*>(behind.side(*first));
    int rows = 1;
    while (rows < smaller(most_rows_, count_ - behind.done) &&
           behind.side(first[rows]) == start + std::int64_t{rows} * behind.bytes) {
      ++rows;
    }
    behind.done += rows;
    return {start, (rows * behind.bytes + steps - 1) / larger(steps, 1)};
  }

  const Lookahead::Row* rows_ = nullptr;
  int count_ = 0;
  int most_rows_ = 0;
  Cursor keys_;
  Cursor values_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
