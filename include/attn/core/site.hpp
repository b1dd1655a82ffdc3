#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"

namespace attn {

/// One query and one key: what a mask or a score modifier is asked about.
///
/// A position is where a token stood in the text; an index is its rank among the queries or keys of this
/// call. They differ after eviction, and masks and encoders should read positions.
struct Site {
  std::int32_t batch = 0;
  std::int32_t head = 0;
  std::int32_t kv_head = 0;
  std::int32_t q_pos = 0;
  std::int32_t k_pos = 0;
  std::int32_t q_index = 0;
  std::int32_t k_index = 0;
};

/// One query or one key, as a rotation sees it. A query has its KV head's number, so that the two turn alike.
struct RotarySite {
  std::int32_t batch = 0;
  std::int32_t kv_head = 0;
  std::int32_t position = 0;
};

/// From `min` to `max`, both included.
struct Range {
  std::int32_t min = 0;
  std::int32_t max = 0;
};

/// Encloses the sites of a tile of one head. Not every position within the ranges need occur.
struct TileBounds {
  std::int32_t batch = 0;
  std::int32_t head = 0;
  std::int32_t kv_head = 0;
  Range q_pos = {};
  Range k_pos = {};
  Range q_index = {};
  Range k_index = {};
};

/// How many of a tile's sites a mask keeps. `Partial` is always a safe answer.
enum class Coverage : std::uint8_t { Empty, Partial, Full };

/// The sizes of one call, as a policy's `bind` sees them.
struct Problem {
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;  ///< the most that any head has
  std::int64_t dim = 0;
  std::int64_t value_dim = 0;
  std::int64_t length = 0;      ///< one past the largest position; 0 if the host cannot tell
  bool positions_rise = false;  ///< known to rise with the index, among queries and among keys
};

namespace detail {

/// The tile of one query and a run of keys.
ATTN_HD inline TileBounds bounds_of(Site query, Range k_pos, Range k_index) {
  const Range q_pos{query.q_pos, query.q_pos};
  return {query.batch, query.head, query.kv_head, q_pos, k_pos, {query.q_index, query.q_index}, k_index};
}

}  // namespace detail
}  // namespace attn
