#pragma once

#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/linear.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/tensor.hpp"
#include "attn/layer/projections.hpp"

namespace attn::detail {

template <class From, class T>
struct MeanOfHeads {
  const From* from;
  T* to;
  std::int64_t head_size;
  std::int64_t group;

  ATTN_HD void operator()(std::int64_t i) const {
    const From* const first = from + i / head_size * group * head_size + i % head_size;
    double sum = 0;
    for (std::int64_t member = 0; member < group; ++member) sum += convert<double>(first[member * head_size]);
    to[i] = convert<T>(sum / static_cast<double>(group));
  }
};

/// Averages the `before` heads along a tensor's first axis, in consecutive groups, into `after` heads.
template <class T, class B, class From, class Space>
Tensor<T, Space> mean_of_heads(const B& backend, const Tensor<From, Space>& x, std::int64_t before,
                               std::int64_t after) {
  if (!x.given()) return {};
  const std::int64_t group = before / after;
  Shape shape = x.shape();
  shape[0] /= group;
  auto mean = unfilled<T>(backend, shape);
  backend.for_each(mean.size(), group, MeanOfHeads<From, T>{x.data(), mean.data(), x.size() / before, group});
  return mean;
}

/// The means are held as `T`, since 16 bits would round them.
template <class B, class T, class Space>
Linear<T, Space> pool_heads(const B& backend, const Linear<T, Space>& linear, std::int64_t before,
                            std::int64_t after) {
  const auto mean = [&](const auto& held) { return mean_of_heads<T>(backend, held, before, after); };
  return {linear.weight.visit(mean), mean(linear.bias)};
}

template <class B, class T, class Space>
Projections<T, Space> pooled(const B& backend, const Projections<T, Space>& weights, std::int64_t before,
                             std::int64_t after) {
  if (after < 1 || before % after != 0) {
    fail<ShapeError>("pooled: kv_heads is ", after, "; expected a divisor of the layer's ", before);
  }
  Projections<T, Space> fewer = weights;
  fewer.key = pool_heads(backend, weights.key, before, after);
  fewer.value = pool_heads(backend, weights.value, before, after);
  return fewer;
}

}  // namespace attn::detail
