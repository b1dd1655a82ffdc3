#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/linear.hpp"
#include "attn/core/math.hpp"
#include "attn/core/tensor.hpp"
#include "attn/lab/decoder_weights.hpp"
#include "attn/layer/elementwise.hpp"
#include "attn/layer/feed_forward.hpp"
#include "attn/layer/rms_norm.hpp"

// The parts of a decoder block other than attention.

namespace attn::lab::detail {

using attn::detail::for_each_chunk;

/// Adds to the tokens of `sum` from `first` on. `sum` is [1, tokens, width].
template <class B, class Space>
void add_into(const B& backend, Tensor<float, Space>& sum, const Tensor<float, Space>& added,
              std::int64_t first = 0) {
  attn::detail::update_each<attn::detail::AddResidual>(backend, sum.data() + first * sum.extent(2), added);
}

template <class W>
struct EmbedToken {
  const std::int32_t* ids;
  const W* table;
  float* rows;
  std::int64_t width;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t token, attn::detail::Lane lane) const {
    for (std::int64_t c = lane.first; c < width; c += lane.step)
      rows[token * width + c] = static_cast<float>(table[ids[token] * width + c]);
  }
};

/// The rows of `table` for ids that are known to be in it: [1, tokens, width].
template <class B, class Space>
Tensor<float, Space> look_up(const B& backend, const WeightMatrix<float, Space>& table,
                             View<const std::int32_t> ids) {
  const auto own_ids = to(backend, ids);
  auto rows = attn::detail::unfilled<float>(backend, {1, ids.size(), table.extent(1)});
  table.visit([&]<class W>(const Tensor<W, Space>& held) {
    attn::detail::for_each_row(backend, ids.size(), held.extent(1),
                               EmbedToken<W>{own_ids.data(), held.data(), rows.data(), held.extent(1)});
  });
  return rows;
}

struct LayerNormRow {
  const float* from;
  float* to;
  const float* gain;
  const float* bias;
  std::int64_t width;
  double epsilon;

  ATTN_HD void operator()(std::int64_t index) const {
    const float* const row = from + index * width;
    double mean = 0;
    for (std::int64_t i = 0; i < width; ++i) mean += row[i];
    mean /= static_cast<double>(width);
    double squares = 0;
    for (std::int64_t i = 0; i < width; ++i) squares += (row[i] - mean) * (row[i] - mean);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(width) + epsilon);
    for (std::int64_t i = 0; i < width; ++i) {
      to[index * width + i] = static_cast<float>((row[i] - mean) * factor * gain[i] + bias[i]);
    }
  }
};

/// A normalised copy of some tokens of `x`, which is [1, tokens, width].
template <class B, class Space>
Tensor<float, Space> normalised(const B& backend, const ModelConfig& config, const Norm<Space>& norm,
                                const Tensor<float, Space>& x, std::int64_t first, std::int64_t count) {
  const auto part = x.view().slice(1, first, count);
  auto y = attn::detail::unfilled<float>(backend, part.shape());
  if (norm.bias.given()) {
    const std::int64_t width = norm.gain.size();
    backend.for_each(
        count, 3 * width,
        LayerNormRow{part.data(), y.data(), norm.gain.data(), norm.bias.data(), width, config.norm_epsilon});
  } else {
    attn::detail::rms_norm(backend, part.data(), norm.gain, config.norm_epsilon, y);
  }
  return y;
}

/// The activation of `y`, times `gated` in an MLP that has a gate.
template <Activation Kind, bool IsGate>
struct Activate {
  ATTN_HD ATTN_DETAIL_INLINE float operator()(float y, float gated) const {
    return IsGate ? of(y) * gated : of(y);
  }

  ATTN_HD ATTN_DETAIL_INLINE static float of(float y) {
    if constexpr (Kind == Activation::Silu) {
      return attn::detail::silu(y);
    } else if constexpr (Kind == Activation::Gelu) {
      return 0.5F * y * (1 + std::erf(y * 0.70710678F));
    } else if constexpr (Kind == Activation::GeluTanh) {
      return 0.5F * y * (1 + math::tanh(0.79788456F * (y + 0.044715F * y * y * y)));
    } else {
      return math::select(y < 0, 0.0F, y);
    }
  }
};

template <bool IsGate, class B, class Space>
void activate(const B& backend, Tensor<float, Space>& x, const Tensor<float, Space>& gated,
              Activation activation) {
  switch (activation) {
    case Activation::Silu:
      return attn::detail::update_each<Activate<Activation::Silu, IsGate>>(backend, x.data(), gated);
    case Activation::Gelu:
      return attn::detail::update_each<Activate<Activation::Gelu, IsGate>>(backend, x.data(), gated);
    case Activation::GeluTanh:
      return attn::detail::update_each<Activate<Activation::GeluTanh, IsGate>>(backend, x.data(), gated);
    case Activation::Relu:
      return attn::detail::update_each<Activate<Activation::Relu, IsGate>>(backend, x.data(), gated);
  }
}

template <class B, class Space>
Tensor<float, Space> feed_forward(const B& backend, const Tensor<float, Space>& x, const Mlp<Space>& mlp,
                                  Activation activation) {
  const bool has_gate = mlp.gate.weight.given();
  Tensor<float, Space> inner = attn::detail::project(backend, x.view(), has_gate ? mlp.gate : mlp.up);
  if (has_gate) {
    activate<true>(backend, inner, attn::detail::project(backend, x.view(), mlp.up), activation);
  } else {
    activate<false>(backend, inner, inner, activation);
  }
  return attn::detail::project(backend, attn::detail::read_only(inner), mlp.down);
}

}  // namespace attn::lab::detail
