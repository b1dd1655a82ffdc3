#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "attn/core/error.hpp"
#include "attn/heads/grouped.hpp"

namespace attn {

namespace detail {

inline std::int64_t checked_cache_size(const char* name, std::int64_t count, std::int64_t least) {
  if (count < least)
    fail<ArgumentError>("cache_bytes: ", name, " is ", count, "; expected ", least, " or more");
  return count;
}

inline std::int64_t bytes_of_rows(std::int64_t layers, std::int64_t batch, std::int64_t rows,
                                  std::int64_t width, std::int64_t element_bytes) {
  std::int64_t bytes = width;
  for (const std::int64_t factor : {rows, layers, checked_cache_size("batch", batch, 1),
                                    checked_cache_size("element_bytes", element_bytes, 1)}) {
    if (bytes > 0 && factor > std::numeric_limits<std::int64_t>::max() / bytes) {
      fail<ArgumentError>("cache_bytes: ", layers, " layers, a batch of ", batch, " and ", rows,
                          " tokens of ", width, " elements of ", element_bytes,
                          " bytes overflow; expected fewer than 2^63 bytes");
    }
    bytes *= factor;
  }
  return bytes;
}

}  // namespace detail

namespace heads {

struct CacheSize {
  std::int64_t layers = 1;
  std::int64_t batch = 1;
  std::int64_t tokens = 1;
  std::int64_t element_bytes = 2;
  std::optional<std::int64_t> window = {};  ///< the most tokens held, if older ones are evicted
  std::int64_t layers_per_cache = 1;        ///< consecutive layers that share one cache
};

/// The bytes of keys and values that a model caches, which its caches report as their `payload`.
///
/// Formula: ceil(layers / layers_per_cache) * batch * min(tokens, window) * heads.cache_width() *
/// element_bytes.
template <class Heads>
std::int64_t cache_bytes(const Heads& heads, const CacheSize& size) {
  using detail::checked_cache_size;
  std::int64_t held = checked_cache_size("tokens", size.tokens, 0);
  if (size.window) held = std::min(held, checked_cache_size("window", *size.window, 1));
  const std::int64_t layers = checked_cache_size("layers", size.layers, 1);
  const std::int64_t caches =
      1 + (layers - 1) / checked_cache_size("layers_per_cache", size.layers_per_cache, 1);
  return detail::bytes_of_rows(caches, size.batch, held, heads.cache_width(), size.element_bytes);
}

/// The same for YOCO. `size.layers` counts the self-decoder's alone, since the cross-decoder's share one
/// cache. Each holds `size.window` tokens, or without a window a state of gated retention, which is at least
/// fp32.
///
/// Formula: a state has kv_heads * dim * value_dim elements.
inline std::int64_t yoco_cache_bytes(const Gqa& self, const Gqa& cross, const CacheSize& size) {
  if (size.layers_per_cache != 1) {
    detail::fail<ArgumentError>("yoco_cache_bytes: layers_per_cache is ", size.layers_per_cache,
                                "; expected 1, since the self-decoder's layers share nothing");
  }
  const std::int64_t shared = cache_bytes(cross, {1, size.batch, size.tokens, size.element_bytes});
  const std::int64_t own =
      size.window ? cache_bytes(self, size)
                  : detail::bytes_of_rows(detail::checked_cache_size("layers", size.layers, 1), size.batch,
                                          self.dim(), self.kv_heads() * self.value_dim(),
                                          std::max<std::int64_t>(size.element_bytes, 4));
  if (own > std::numeric_limits<std::int64_t>::max() - shared)
    detail::fail<ArgumentError>("yoco_cache_bytes: ", shared, " and ", own,
                                " bytes overflow; expected fewer than 2^63");
  return shared + own;
}

}  // namespace heads
}  // namespace attn
