#pragma once

#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/core/site.hpp"

namespace attn::detail {

inline std::int32_t mask_parameter(const char* mask, const char* name, std::int64_t value, std::int64_t least,
                                   std::int64_t most = INT32_MAX) {
  if (value < least || value > most) {
    fail<ArgumentError>(mask, ": ", name, " is ", value, "; expected ", least, " to ", most);
  }
  return static_cast<std::int32_t>(value);
}

/// A width has no upper limit: one beyond every distance hides nothing.
inline void check_mask_width(const char* mask, std::int64_t width) {
  if (width < 1) fail<ArgumentError>(mask, ": width is ", width, "; expected 1 or more");
}

inline void check_head_counts(const char* operation, std::int64_t heads, std::int64_t kv_heads) {
  if (heads % kv_heads != 0) {
    fail<ArgumentError>(operation, ": heads is ", heads, " and kv_heads is ", kv_heads,
                        "; query heads must divide evenly among KV heads");
  }
}

inline void check_mask_batch(const char* mask, std::int64_t sequences, const Problem& problem) {
  if (sequences != 1 && sequences != problem.batch) {
    fail<ShapeError>(mask, ": it was made for ", sequences, " sequences and q has a batch of ", problem.batch,
                     "; expected as many, or 1 that all share");
  }
}

inline void check_mask_length(const char* mask, std::int64_t length, const Problem& problem) {
  if (problem.length > length) {
    fail<ShapeError>(mask, ": it covers ", length, " positions and the call reaches position ",
                     problem.length - 1, "; expected it to cover every query and key");
  }
}

}  // namespace attn::detail
