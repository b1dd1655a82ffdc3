#pragma once

#include <xxhash.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <string_view>

static_assert(XXH_VERSION_NUMBER >= 800,
              "attn::lab needs xxHash 0.8 or later, where XXH3's values are final");

namespace attn::lab::detail {

inline constexpr std::size_t kChecksumDigits = 32;

template <std::integral Integer>
std::string little_endian(Integer value) {
  std::string bytes;
  for (std::size_t at = 0; at < sizeof value; ++at) {
    bytes += static_cast<char>(static_cast<std::uint64_t>(value) >> (8 * at) & 0xFFU);
  }
  return bytes;
}

/// XXH3 of 128 bits, with no seed. It finds accidents, not forgeries.
class Checksum {
 public:
  Checksum() : state_(XXH3_createState()) {
    if (!state_) throw std::bad_alloc();
    XXH3_128bits_reset(state_.get());
  }

  Checksum& add(std::string_view bytes) {
    if (!bytes.empty()) XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
    return *this;
  }

  /// The most significant digit comes first, as xxHash's own tools print it.
  std::string hex() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
    std::string digits;
    for (const std::uint64_t half : {hash.high64, hash.low64}) {
      for (int shift = 60; shift >= 0; shift -= 4) digits += "0123456789abcdef"[half >> shift & 0xFU];
    }
    return digits;
  }

 private:
  struct Free {
    void operator()(XXH3_state_t* state) const { XXH3_freeState(state); }
  };

  std::unique_ptr<XXH3_state_t, Free> state_;
};

}  // namespace attn::lab::detail
