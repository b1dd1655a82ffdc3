#pragma once

#include <cstdint>
#include <string>

#include "attn/core/error.hpp"
#include "attn/core/linear.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/checks.hpp"

namespace attn::detail {

/// Stands for whichever size a weight has.
inline constexpr std::int64_t kAnySize = -1;

/// The vector may be absent.
template <class T, class Space>
void check_vector(const char* owner, const std::string& name, const Tensor<T, Space>& vector,
                  std::int64_t size) {
  if (vector.given()) check_shape(owner, name.c_str(), vector.shape(), {size});
}

template <class T, class Space>
void check_linear(const char* owner, const std::string& name, const Linear<T, Space>& linear,
                  std::int64_t outputs, std::int64_t inputs) {
  const Shape& shape = linear.weight.shape();
  if (shape.rank() != 2 || linear.weight.size() == 0) {
    fail<ShapeError>(owner, ": ", name, ".weight is ", shape, "; expected [outputs, inputs]");
  }
  check_shape(owner, (name + ".weight").c_str(), shape,
              {outputs == kAnySize ? shape[0] : outputs, inputs == kAnySize ? shape[1] : inputs});
  check_vector(owner, name + ".bias", linear.bias, shape[0]);
}

}  // namespace attn::detail
