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

/// Elements that one call updates: on the host a fixed number, which -O2 vectorises.
template <class Space>
inline constexpr std::int64_t kRun = std::same_as<Space, Host> ? 64 : 1;

template <class Update, std::int64_t Run>
struct UpdateRun {
  float* to;
  const float* from;
  std::int64_t count;

  ATTN_HD void operator()(std::int64_t run) const {
    const std::int64_t first = run * Run;
    if constexpr (Run == 1) {
      to[first] = Update{}(to[first], from[first]);
    } else if (first + Run <= count) {
      whole(to + first, from + first);
    } else {
      // The last few go through the same instructions, or an element's bits could depend on its place.
      float padded_to[Run] = {};
      float padded_from[Run] = {};
      for (std::int64_t i = first; i < count; ++i) {
        padded_to[i - first] = to[i];
        padded_from[i - first] = from[i];
      }
      whole(padded_to, padded_from);
      for (std::int64_t i = first; i < count; ++i) to[i] = padded_to[i - first];
    }
  }

  [[gnu::noinline]] ATTN_HD static void whole(float* changed, const float* other) {
    ATTN_DETAIL_INDEPENDENT
    for (std::int64_t i = 0; i < Run; ++i) changed[i] = Update{}(changed[i], other[i]);
  }
};

/// Sets `to[i] = Update{}(to[i], from[i])` for each element of `from`, which is `to` or lies apart from it.
template <class Update, class B, class Space>
void update(const B& backend, float* to, const Tensor<float, Space>& from) {
  backend.for_each(attn::detail::ceil_div(from.size(), kRun<Space>), kRun<Space>,
                   UpdateRun<Update, kRun<Space>>{to, from.data(), from.size()});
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

struct Plus {
  ATTN_HD ATTN_DETAIL_INLINE float operator()(float a, float b) const { return a + b; }
};

/// Adds to the tokens of `sum` from `first` on. `sum` is [1, tokens, width].
template <class B, class Space>
void add_into(const B& backend, Tensor<float, Space>& sum, const Tensor<float, Space>& added,
              std::int64_t first = 0) {
  update<Plus>(backend, sum.data() + first * sum.extent(2), added);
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
      return y / (1 + math::exp(-y));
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
      return update<Activate<Activation::Silu, IsGate>>(backend, x.data(), gated);
    case Activation::Gelu:
      return update<Activate<Activation::Gelu, IsGate>>(backend, x.data(), gated);
    case Activation::GeluTanh:
      return update<Activate<Activation::GeluTanh, IsGate>>(backend, x.data(), gated);
    case Activation::Relu:
      return update<Activate<Activation::Relu, IsGate>>(backend, x.data(), gated);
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
