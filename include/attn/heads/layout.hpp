#pragma once

#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/ops/checks.hpp"

namespace attn::detail {

/// What a head variant caches for each token.
struct HeadLayout {
  std::int64_t kv_heads = 0;
  std::int64_t key_dim = 0;
  std::int64_t value_dim = 0;
  bool values_in_keys = false;  ///< the value is the key's last `value_dim` channels

  std::int64_t width() const { return kv_heads * (key_dim + (values_in_keys ? 0 : value_dim)); }
};

inline void check_head_size(const char* name, std::int64_t size, std::int64_t least = 1,
                            std::int64_t most = kMaxHeadDim) {
  if (size < least || size > most)
    fail<ShapeError>("heads: ", name, " is ", size, "; expected ", least, " to ", most);
}

inline void check_grouping(std::int64_t heads, std::int64_t kv_heads) {
  check_head_size("heads", heads);
  if (kv_heads < 1 || heads % kv_heads != 0) {
    fail<ShapeError>("heads: heads is ", heads, " and kv_heads is ", kv_heads,
                     "; query heads must divide evenly among KV heads");
  }
}

inline void check_rope_dim(std::int64_t rope_dim, std::int64_t most) {
  check_head_size("rope_dim", rope_dim, 0, most);
  if (rope_dim % 2 != 0) fail<ShapeError>("heads: rope_dim is ", rope_dim, "; expected an even number");
}

}  // namespace attn::detail
