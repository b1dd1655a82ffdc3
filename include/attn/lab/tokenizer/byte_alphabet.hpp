#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab::detail {

/// GPT-2's spelling of bytes: a visible Latin-1 character stands for itself, and the other 68 bytes take the
/// code points from U+0100 on, in order.
struct ByteAlphabet {
  static constexpr std::size_t kCodeLimit = 256 + 68;
  std::array<std::int32_t, 256> code_of_byte{};
  std::array<std::int32_t, kCodeLimit> byte_of_code{};

  constexpr ByteAlphabet() {
    byte_of_code.fill(-1);
    std::size_t next_spare = 256;
    for (std::size_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const std::size_t code = visible ? byte : next_spare++;
      code_of_byte[byte] = static_cast<std::int32_t>(code);
      byte_of_code[code] = static_cast<std::int32_t>(byte);
    }
  }
};
inline constexpr ByteAlphabet kByteAlphabet;

inline std::string to_byte_alphabet(std::string_view bytes) {
  std::string spelled;
  for (const char byte : bytes)
    append_utf8(spelled, kByteAlphabet.code_of_byte[static_cast<unsigned char>(byte)]);
  return spelled;
}

/// Gives nothing if a character is outside the alphabet.
inline std::optional<std::string> from_byte_alphabet(std::string_view spelled) {
  std::string bytes;
  while (!spelled.empty()) {
    const Character next = first_character(spelled);
    const auto code = static_cast<std::size_t>(next.code);
    if (code >= ByteAlphabet::kCodeLimit || kByteAlphabet.byte_of_code[code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteAlphabet.byte_of_code[code]);
    spelled.remove_prefix(next.bytes);
  }
  return bytes;
}

/// SentencePiece's spelling of a byte, such as `<0x0A>`.
inline std::string to_fallback_token(char byte) {
  constexpr std::string_view kHexDigits = "0123456789ABCDEF";
  const auto value = static_cast<unsigned char>(byte);
  return {'<', '0', 'x', kHexDigits[value / 16U], kHexDigits[value % 16U], '>'};
}

inline std::optional<char> from_fallback_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  const std::string digits(token.substr(3, 2));
  if (digits.find_first_not_of("0123456789ABCDEFabcdef") != std::string::npos) return std::nullopt;
  return static_cast<char>(std::stoi(digits, nullptr, 16));
}

}  // namespace attn::lab::detail
