#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>

#include "attn/core/linear.hpp"
#include "attn/core/math.hpp"
#include "attn/core/tensor.hpp"
#include "attn/lab/decoder_weights.hpp"
#include "attn/layer/rms_norm.hpp"

// The parts of a decoder block other than attention.

namespace attn::lab::detail {

template <class Step, std::int64_t Run>
struct ElementRun {
  Step step;
  std::int64_t count;

  ATTN_HD void operator()(std::int64_t run) const {
    if ((run + 1) * Run <= count) {
      ATTN_DETAIL_INDEPENDENT
      for (std::int64_t i = 0; i < Run; ++i) step(run * Run + i);
    } else {
      for (std::int64_t i = run * Run; i < count; ++i) step(i);
    }
  }
};

/// Calls `step(i)` for each i below `count`; on the host in runs of a fixed length, which -O2 vectorises.
template <class B, class Step>
void for_each_element(const B& backend, std::int64_t count, const Step& step) {
  constexpr std::int64_t kRun = std::same_as<typename B::Space, Host> ? 32 : 1;
  backend.for_each(attn::detail::ceil_div(count, kRun), kRun, ElementRun<Step, kRun>{step, count});
}

/// Tokens that go through an MLP, or become logits, at once. Both are much wider than the hidden states.
inline constexpr std::int64_t kChunkTokens = 512;

/// Calls `visit(first, count)` for consecutive chunks of this many tokens.
template <class Visit>
void for_each_chunk(std::int64_t tokens, const Visit& visit) {
  for (std::int64_t first = 0; first < tokens; first += kChunkTokens) {
    visit(first, attn::detail::smaller(kChunkTokens, tokens - first));
  }
}

/// Adds to the tokens of `sum` from `first` on. `sum` is [1, tokens, width].
template <class B, class Space>
void add_into(const B& backend, Tensor<float, Space>& sum, const Tensor<float, Space>& added,
              std::int64_t first = 0) {
  for_each_element(backend, added.size(),
                   attn::detail::AddElement<float>{sum.data() + first * sum.extent(2), added.data()});
}

struct MultiplyElement {
  float* to;
  const float* from;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t i) const { to[i] *= from[i]; }
};

struct EmbedToken {
  const std::int32_t* ids;
  const float* table;
  float* rows;
  std::int64_t width;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t token, attn::detail::Lane lane) const {
    for (std::int64_t c = lane.first; c < width; c += lane.step)
      rows[token * width + c] = table[ids[token] * width + c];
  }
};

/// The rows of `table` for ids that are known to be in it: [1, tokens, width].
template <class B, class Space>
Tensor<float, Space> look_up(const B& backend, const Tensor<float, Space>& table,
                             View<const std::int32_t> ids) {
  const auto own_ids = to(backend, ids);
  auto rows = attn::detail::unfilled<float>(backend, {1, ids.size(), table.extent(1)});
  attn::detail::for_each_row(backend, ids.size(), table.extent(1),
                             EmbedToken{own_ids.data(), table.data(), rows.data(), table.extent(1)});
  return rows;
}

struct LayerNormRow {
  float* rows;
  const float* gain;
  const float* bias;
  std::int64_t width;
  double epsilon;

  ATTN_HD void operator()(std::int64_t index) const {
    float* const row = rows + index * width;
    double mean = 0;
    for (std::int64_t i = 0; i < width; ++i) mean += row[i];
    mean /= static_cast<double>(width);
    double squares = 0;
    for (std::int64_t i = 0; i < width; ++i) squares += (row[i] - mean) * (row[i] - mean);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(width) + epsilon);
    for (std::int64_t i = 0; i < width; ++i) {
      row[i] = static_cast<float>((row[i] - mean) * factor * gain[i] + bias[i]);
    }
  }
};

template <class B, class Space>
Tensor<float, Space> normalised(const B& backend, Tensor<float, Space> x, const Norm<Space>& norm,
                                double epsilon) {
  if (norm.bias.given()) {
    const std::int64_t width = norm.gain.size();
    backend.for_each(x.size() / width, 3 * width,
                     LayerNormRow{x.data(), norm.gain.data(), norm.bias.data(), width, epsilon});
  } else {
    attn::detail::rms_norm(backend, x, norm.gain, epsilon);
  }
  return x;
}

template <Activation Kind>
struct Activate {
  float* all;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t i) const {
    const float y = all[i];
    if constexpr (Kind == Activation::Silu) {
      all[i] = y / (1 + math::exp(-y));
    } else if constexpr (Kind == Activation::Gelu) {
      all[i] = 0.5F * y * (1 + std::erf(y * 0.70710678F));
    } else if constexpr (Kind == Activation::GeluTanh) {
      all[i] = 0.5F * y * (1 + math::tanh(0.79788456F * (y + 0.044715F * y * y * y)));
    } else {
      all[i] = math::select(y < 0, 0.0F, y);
    }
  }
};

template <class B, class Space>
void activate(const B& backend, Tensor<float, Space>& x, Activation activation) {
  switch (activation) {
    case Activation::Silu:
      return for_each_element(backend, x.size(), Activate<Activation::Silu>{x.data()});
    case Activation::Gelu:
      return for_each_element(backend, x.size(), Activate<Activation::Gelu>{x.data()});
    case Activation::GeluTanh:
      return for_each_element(backend, x.size(), Activate<Activation::GeluTanh>{x.data()});
    case Activation::Relu:
      return for_each_element(backend, x.size(), Activate<Activation::Relu>{x.data()});
  }
}

template <class B, class Space>
Tensor<float, Space> feed_forward(const B& backend, const Tensor<float, Space>& x, const Mlp<Space>& mlp,
                                  Activation activation) {
  Tensor<float, Space> inner = attn::detail::project(backend, x.view(), mlp.up);
  if (mlp.gate.weight.given()) {
    Tensor<float, Space> gate = attn::detail::project(backend, x.view(), mlp.gate);
    activate(backend, gate, activation);
    for_each_element(backend, inner.size(), MultiplyElement{inner.data(), gate.data()});
  } else {
    activate(backend, inner, activation);
  }
  return attn::detail::project(backend, attn::detail::read_only(inner), mlp.down);
}

}  // namespace attn::lab::detail
