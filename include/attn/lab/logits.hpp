#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "attn/core/error.hpp"
#include "attn/core/tensor.hpp"

namespace attn::lab::detail {

inline std::span<const float> logit_row(const Tensor<float>& logits, std::int64_t row) {
  return {logits.view().at(row), static_cast<std::size_t>(logits.extent(1))};
}

inline std::int32_t likeliest(std::span<const float> logits) {
  return static_cast<std::int32_t>(std::max_element(logits.begin(), logits.end()) - logits.begin());
}

/// How many rows of logits a caller wants, who by default wants all.
inline std::int64_t checked_rows(std::optional<std::int64_t> rows, std::int64_t tokens) {
  if (rows && (*rows < 0 || *rows > tokens)) {
    attn::detail::fail<ArgumentError>("Decoder: rows is ", *rows, "; expected 0 to the ", tokens,
                                      " tokens given");
  }
  return rows.value_or(tokens);
}

/// The logits after the last `rows` of `ids`, read in pieces of at most `room()` tokens by `read(piece,
/// rows)`.
template <class Room, class Read>
Tensor<float> read_in_pieces(std::span<const std::int32_t> ids, std::int64_t rows, std::int64_t vocabulary,
                             const Room& room, const Read& read) {
  Tensor<float> all({rows, vocabulary}, attn::detail::Uninitialised{});
  float* next = all.data();
  while (!ids.empty()) {
    const auto piece = ids.first(std::min(ids.size(), static_cast<std::size_t>(room())));
    ids = ids.subspan(piece.size());
    const Tensor<float> some =
        read(piece, std::clamp<std::int64_t>(rows - std::ssize(ids), 0, std::ssize(piece)));
    next = std::copy(some.begin(), some.end(), next);
  }
  return all;
}

}  // namespace attn::lab::detail
