#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace attn::lab::detail {

/// SHA-256 (FIPS 180-4) of bytes that arrive in pieces. libcurl exports no hash of its own.
class Sha256 {
 public:
  void update(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::size_t filled = length_ % block_.size();
      const std::size_t step = std::min(bytes.size(), block_.size() - filled);
      std::memcpy(block_.data() + filled, bytes.data(), step);
      bytes.remove_prefix(step);
      length_ += step;
      if (filled + step == block_.size()) compress();
    }
  }

  /// The digest of everything so far, in lower-case hexadecimal.
  std::string hex() const {
    std::string padding = "\x80";
    while ((length_ + padding.size() + 8) % block_.size() != 0) padding += '\0';
    for (int shift = 56; shift >= 0; shift -= 8) padding += static_cast<char>((length_ * 8) >> shift);
    Sha256 padded = *this;
    padded.update(padding);
    std::string digits;
    for (const std::uint32_t word : padded.state_) {
      for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[(word >> shift) & 15U];
    }
    return digits;
  }

 private:
  /// The standard's constants: the first 32 fractional bits of a root of each of the first primes.
  template <std::size_t Count>
  static std::array<std::uint32_t, Count> prime_roots(double exponent) {
    std::array<std::uint32_t, Count> words{};
    std::size_t found = 0;
    for (int number = 2; found < Count; ++number) {
      int divisor = 2;
      while (number % divisor != 0) ++divisor;
      if (divisor < number) continue;
      words[found++] = static_cast<std::uint32_t>(std::fmod(std::pow(number, exponent), 1.0) * 0x1p32);
    }
    return words;
  }

  void compress() {
    using std::rotr;
    static const std::array<std::uint32_t, 64> round_constants = prime_roots<64>(1.0 / 3.0);
    std::array<std::uint32_t, 64> schedule{};
    for (std::size_t t = 0; t < 16; ++t) {
      for (std::size_t byte = 0; byte < 4; ++byte) schedule[t] = (schedule[t] << 8U) | block_[4 * t + byte];
    }
    for (std::size_t t = 16; t < 64; ++t) {
      const std::uint32_t older = schedule[t - 15];
      const std::uint32_t newer = schedule[t - 2];
      schedule[t] = schedule[t - 16] + (rotr(older, 7) ^ rotr(older, 18) ^ (older >> 3U)) + schedule[t - 7] +
                    (rotr(newer, 17) ^ rotr(newer, 19) ^ (newer >> 10U));
    }
    std::array<std::uint32_t, 8> working = state_;
    for (std::size_t t = 0; t < 64; ++t) {
      const auto [a, b, c, d, e, f, g, h] = working;
      const std::uint32_t t1 = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) +
                               round_constants[t] + schedule[t];
      const std::uint32_t t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      working = {t1 + t2, a, b, c, d + t1, e, f, g};
    }
    for (std::size_t word = 0; word < state_.size(); ++word) state_[word] += working[word];
  }

  std::array<std::uint32_t, 8> state_ = prime_roots<8>(0.5);
  std::array<std::uint8_t, 64> block_{};
  std::uint64_t length_ = 0;
};

}  // namespace attn::lab::detail
