#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "attn/core/tensor.hpp"

namespace attn::lab::detail {

inline std::span<const float> logit_row(const Tensor<float>& logits, std::int64_t row) {
  return {logits.view().at(row), static_cast<std::size_t>(logits.extent(1))};
}

inline std::int32_t likeliest(std::span<const float> logits) {
  return static_cast<std::int32_t>(std::max_element(logits.begin(), logits.end()) - logits.begin());
}

}  // namespace attn::lab::detail
