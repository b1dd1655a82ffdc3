#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/math.hpp"
#include "attn/core/tensor.hpp"
#include "attn/lab/decoder_weights.hpp"
#include "attn/layer/linear.hpp"
#include "attn/layer/rms_norm.hpp"

// The parts of a decoder block other than attention.

namespace attn::lab::detail {

/// Calls `step(i)` for each i below `count`, in runs of a fixed length, which -O2 vectorises.
template <class B, class Step>
void for_each_element(const B& backend, std::int64_t count, const Step& step) {
  constexpr std::int64_t kRun = 32;
  backend.for_each(attn::detail::ceil_div(count, kRun), kRun, [=] ATTN_HD(std::int64_t run) {
    if ((run + 1) * kRun <= count) {
      ATTN_DETAIL_INDEPENDENT
      for (std::int64_t i = 0; i < kRun; ++i) step(run * kRun + i);
    } else {
      for (std::int64_t i = run * kRun; i < count; ++i) step(i);
    }
  });
}

template <class B, class Space>
void add_into(const B& backend, Tensor<float, Space>& sum, const Tensor<float, Space>& added) {
  for_each_element(backend, sum.size(),
                   [to = sum.data(), from = added.data()] ATTN_HD(std::int64_t i) { to[i] += from[i]; });
}

template <class B, class Space>
void layer_norm(const B& backend, Tensor<float, Space>& x, const Norm<Space>& norm, double epsilon) {
  const std::int64_t width = norm.gain.size();
  const auto normalise = [=, all = x.data(), gain = norm.gain.data(),
                          bias = norm.bias.data()] ATTN_HD(std::int64_t index) {
    float* const row = all + index * width;
    double mean = 0;
    for (std::int64_t i = 0; i < width; ++i) mean += row[i];
    mean /= static_cast<double>(width);
    double squares = 0;
    for (std::int64_t i = 0; i < width; ++i) squares += (row[i] - mean) * (row[i] - mean);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(width) + epsilon);
    for (std::int64_t i = 0; i < width; ++i)
      row[i] = static_cast<float>((row[i] - mean) * factor * gain[i] + bias[i]);
  };
  backend.for_each(x.size() / width, 3 * width, normalise);
}

template <class B, class Space>
Tensor<float, Space> normalised(const B& backend, Tensor<float, Space> x, const Norm<Space>& norm,
                                double epsilon) {
  if (norm.bias.given()) {
    layer_norm(backend, x, norm, epsilon);
  } else {
    attn::detail::rms_norm(backend, x, norm.gain, epsilon);
  }
  return x;
}

template <class B, class Space>
void activate(const B& backend, Tensor<float, Space>& x, Activation activation) {
  const auto apply = [&](auto function) {
    for_each_element(backend, x.size(),
                     [=, all = x.data()] ATTN_HD(std::int64_t i) { all[i] = function(all[i]); });
  };
  switch (activation) {
    case Activation::Silu:
      return apply([] ATTN_HD(float y) { return y / (1 + math::exp(-y)); });
    case Activation::Gelu:
      return apply([] ATTN_HD(float y) { return 0.5F * y * (1 + std::erf(y * 0.70710678F)); });
    case Activation::GeluTanh:
      return apply([] ATTN_HD(float y) {
        return 0.5F * y * (1 + math::tanh(0.79788456F * (y + 0.044715F * y * y * y)));
      });
    case Activation::Relu:
      return apply([] ATTN_HD(float y) { return math::select(y < 0, 0.0F, y); });
  }
}

template <class B, class Space>
Tensor<float, Space> feed_forward(const B& backend, const Tensor<float, Space>& x, const Mlp<Space>& mlp,
                                  Activation activation) {
  Tensor<float, Space> inner = attn::detail::project(backend, x.view(), mlp.up);
  if (mlp.gate.weight.given()) {
    Tensor<float, Space> gate = attn::detail::project(backend, x.view(), mlp.gate);
    activate(backend, gate, activation);
    for_each_element(backend, inner.size(),
                     [to = inner.data(), from = gate.data()] ATTN_HD(std::int64_t i) { to[i] *= from[i]; });
  } else {
    activate(backend, inner, activation);
  }
  return attn::detail::project(backend, attn::detail::read_only(inner), mlp.down);
}

}  // namespace attn::lab::detail
