#pragma once

#include <cstdint>

#include "attn/core/random.hpp"
#include "attn/core/tensor.hpp"

namespace torch_gradients {

/// PyTorch's errors against double in the gradients of q, k and v, for one causal case.
struct TorchErrors {
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t dim;
  float gain;  ///< on q
  double root_mean_square[3];
  double largest[3];
};

#include "fixtures/gradients.inc"

/// The inputs of tests/scripts/make_gradient_fixtures.py.
template <class T>
attn::Tensor<T> portable(int seed, const attn::Shape& shape, float gain = 1) {
  attn::Tensor<T> result(shape);
  for (std::int64_t i = 0; i < result.size(); ++i) {
    std::uint64_t sum = 0;
    for (const unsigned shift : {0U, 16U, 32U, 48U}) sum += attn::detail::hash(seed, i) >> shift & 0xFFFFU;
    result.data()[i] = static_cast<T>(gain * (static_cast<float>(sum) * 0x1p-15F - 4));
  }
  return result;
}

}  // namespace torch_gradients
