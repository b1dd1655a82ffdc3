#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "attn/layer/feed_forward.hpp"
#include "attn/layer/projections.hpp"
#include "attn/layer/rms_norm.hpp"
#include "attn/layer/yoco/weights.hpp"

namespace attn::detail {

template <class B, class T, class Space>
Tensor<T, Space> rms_normed(const B& backend, const T* x, const Shape& shape, const Tensor<T, Space>& gain,
                            double epsilon) {
  auto y = unfilled<T>(backend, shape);
  rms_norm(backend, x, gain, epsilon, y);
  return y;
}

/// A layer with the norms, the feed-forward and the residuals round it.
template <class Layer, class T, class Space>
class ResidualBlock {
 public:
  /// `make_layer` takes the attention's weights. Errors begin with `name`.
  template <class AttentionWeights, class MakeLayer>
  ResidualBlock(const std::string& name, yoco::Block<AttentionWeights> weights, std::int64_t width,
                double epsilon, const MakeLayer& make_layer)
      : layer_(named(name, [&] { return make_layer(std::move(weights.attention)); })),
        attention_norm_(std::move(weights.attention_norm)),
        feed_forward_norm_(std::move(weights.feed_forward_norm)),
        feed_forward_(std::move(weights.feed_forward)),
        epsilon_(epsilon) {
    const char* const owner = name.c_str();
    const auto& attention = layer_.weights();
    check_shape(owner, "attention_norm", attention_norm_.shape(), {width});
    check_linear(owner, "attention.query", attention.query, kAnySize, width);
    if (attention.key.weight.given()) check_linear(owner, "attention.key", attention.key, kAnySize, width);
    check_linear(owner, "attention.output", attention.output, width, kAnySize);
    check_shape(owner, "feed_forward_norm", feed_forward_norm_.shape(), {width});
    check_linear(owner, "feed_forward.gate", feed_forward_.gate, kAnySize, width);
    const std::int64_t inner = feed_forward_.gate.weight.extent(0);
    check_linear(owner, "feed_forward.up", feed_forward_.up, inner, width);
    check_linear(owner, "feed_forward.down", feed_forward_.down, width, inner);
  }

  /// Adds both halves to `x`, [batch, tokens, width]. `attend(layer, normed x)` is the first.
  template <class Attend>
  void add_to(Tensor<T, Space>& x, const Attend& attend) const {
    const auto& backend = layer_.backend();
    update_each<AddResidual>(
        backend, x.data(),
        attend(layer_, rms_normed(backend, x.data(), x.shape(), attention_norm_, epsilon_)));
    const std::int64_t width = x.extent(2);
    for_each_chunk(x.extent(0) * x.extent(1), [&](std::int64_t first, std::int64_t count) {
      T* const rows = x.data() + first * width;
      const auto normed = rms_normed(backend, rows, {count, width}, feed_forward_norm_, epsilon_);
      const auto up = project(backend, normed.view(), feed_forward_.up);
      update_each<AddResidual>(
          backend, rows,
          gate_and_project(backend, normed.view(), feed_forward_.gate, up, feed_forward_.down));
    });
  }

 private:
  template <class Make>
  static Layer named(const std::string& name, const Make& make) {
    try {
      return make();
    } catch (const ShapeError& error) {
      fail<ShapeError>(name, ": ", error.what());
    } catch (const ArgumentError& error) {
      fail<ArgumentError>(name, ": ", error.what());
    }
  }

  Layer layer_;
  Tensor<T, Space> attention_norm_;
  Tensor<T, Space> feed_forward_norm_;
  FeedForward<T, Space> feed_forward_;
  double epsilon_;
};

}  // namespace attn::detail
