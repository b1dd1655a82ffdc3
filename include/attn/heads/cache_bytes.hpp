#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "attn/core/error.hpp"

namespace attn::heads {

struct CacheSize {
  std::int64_t layers = 1;
  std::int64_t batch = 1;
  std::int64_t tokens = 1;
  std::int64_t element_bytes = 2;
  std::optional<std::int64_t> window = {};  ///< the most tokens held, if older ones are evicted
};

/// The bytes of keys and values that a model caches, which its caches report as their `payload`.
///
/// Formula: layers * batch * min(tokens, window) * heads.cache_width() * element_bytes.
template <class Heads>
std::int64_t cache_bytes(const Heads& heads, const CacheSize& size) {
  const auto checked = [](const char* name, std::int64_t count, std::int64_t least) {
    if (count < least)
      detail::fail<ArgumentError>("cache_bytes: ", name, " is ", count, "; expected ", least, " or more");
    return count;
  };
  std::int64_t held = checked("tokens", size.tokens, 0);
  if (size.window) held = std::min(held, checked("window", *size.window, 1));
  std::int64_t bytes = heads.cache_width();
  for (const std::int64_t factor : {held, checked("layers", size.layers, 1), checked("batch", size.batch, 1),
                                    checked("element_bytes", size.element_bytes, 1)}) {
    if (bytes > 0 && factor > std::numeric_limits<std::int64_t>::max() / bytes) {
      detail::fail<ArgumentError>("cache_bytes: ", size.layers, " layers, a batch of ", size.batch, " and ",
                                  held, " tokens of ", heads.cache_width(), " elements of ",
                                  size.element_bytes, " bytes overflow; expected fewer than 2^63 bytes");
    }
    bytes *= factor;
  }
  return bytes;
}

}  // namespace attn::heads
