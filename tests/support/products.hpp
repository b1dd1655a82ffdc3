#pragma once

#include <doctest/doctest.h>

#include <cstdint>

#include "attn/core/random.hpp"
#include "support/tensors.hpp"

/// Whole numbers from -8 to 8, which every element type holds, and whose sums are exact in any order.
template <class T>
attn::Tensor<T> whole_numbers(const attn::Shape& shape, std::uint64_t seed) {
  attn::Tensor<T> numbers(shape);
  for (std::int64_t i = 0; i < numbers.size(); ++i)
    numbers.data()[i] = static_cast<T>(static_cast<float>(attn::detail::hash(seed, i) % 17) - 8);
  return numbers;
}

/// Checks a product of floats with weights of type `W` against a plain loop.
template <class W, class B>
void check_whole_product(const B& backend, std::int64_t rows, std::int64_t depth, std::int64_t outputs) {
  const auto x = whole_numbers<float>({rows, depth}, 1);
  const auto w = whole_numbers<W>({outputs, depth}, 2);
  attn::Tensor<float> expected({rows, outputs});
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    const float* const row = x.data() + i / outputs * depth;
    const W* const weights = w.data() + i % outputs * depth;
    float sum = 0;
    for (std::int64_t c = 0; c < depth; ++c) sum += row[c] * static_cast<float>(weights[c]);
    expected.data()[i] = sum;
  }
  const auto own_x = attn::to(backend, x);
  const auto own_w = attn::to(backend, w);
  auto y = attn::to(backend, filled({rows, outputs}, kNan));
  backend.matmul(own_x.view(), own_w.view(), y.view());
  CHECK_MESSAGE(max_gap(y, expected) == 0, rows, " rows, depth ", depth, ", ", outputs, " outputs");
}
