#pragma once

#include <cstdint>

#include "attn/core/rotation.hpp"

namespace attn::detail {

/// What a cache's first append fixes, and its other plain numbers.
struct CacheFacts {
  bool has_shape = false;
  bool has_values = false;  ///< false if they lie in the keys
  bool is_rotated = false;
  bool follows_length = false;
  std::int64_t dim = 0;
  std::int64_t value_dim = 0;
  std::uint64_t rotation = 0;  ///< the fingerprint of the one that it was filled under
  std::int32_t probed = -1;    ///< the last position that the fingerprint asked about
  std::int64_t settled_prompt = 0;

  /// Its fingerprints up to positions 0 and 1, by which caches of different lengths are compared; 0 until
  /// the cache has such a position.
  std::uint64_t first_rotation = 0;
  std::uint64_t early_rotation = 0;

  template <class R>
  void remember(const R& filled_under, std::int32_t last_position) {
    probed = last_position;
    rotation = fingerprint(filled_under, probed);
    if (first_rotation == 0 && probed >= 0) first_rotation = fingerprint(filled_under, 0);
    if (early_rotation == 0 && probed >= 1) early_rotation = fingerprint(filled_under, 1);
  }

  /// Whether the stored keys of both have been through one rotation, or through none.
  bool is_rotated_like(const CacheFacts& other) const {
    const bool is_turned = is_rotated && rotation != 0;
    if (is_turned != (other.is_rotated && other.rotation != 0)) return false;
    const auto agree = [](std::uint64_t a, std::uint64_t b) { return a == b || a == 0 || b == 0; };
    return !is_turned ||
           (agree(first_rotation, other.first_rotation) && agree(early_rotation, other.early_rotation));
  }
};

}  // namespace attn::detail
