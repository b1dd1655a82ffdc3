#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "attn/core/spec.hpp"
#include "attn/lab/model_config.hpp"
#include "attn/mask/window.hpp"
#include "attn/position/rope.hpp"

namespace attn::lab {

namespace detail {

/// RoPE or nothing, chosen at run time, so that one compiled layer serves every family. It binds to what
/// `Rope` binds to, so a `Rope` in its place needs no kernel of its own.
class ModelRotation {
 public:
  explicit ModelRotation(const std::optional<RopeConfig>& config) {
    if (config) rope_ = config->rope();
  }

  Pairing pairing() const { return rope_ ? rope_->pairing() : Pairing{}; }
  double angle(std::int32_t pair, std::int32_t position) const { return rope_->angle(pair, position); }
  double attention_factor() const { return rope_ ? rope_->attention_factor() : 1.0; }
  bool follows_length() const { return rope_ && rope_->follows_length(); }

  template <class B>
  auto bind(const B& backend, const Problem& problem) const {
    using Bound = decltype(rope_->bind(backend, problem));
    return rope_ ? rope_->bind(backend, problem) : Bound{};
  }

 private:
  std::optional<position::Rope> rope_;
};

}  // namespace detail

/// What a checkpoint gives a layer: its rotation, its causal mask or window, and its scale.
using ModelSpec = Spec<detail::ModelRotation, mask::Window>;

namespace detail {

/// A causal mask is the widest window.
inline ModelSpec layer_spec(const ModelConfig& config, std::size_t layer) {
  return spec()
      .position(ModelRotation(config.rope))
      .mask(mask::Window{config.windows[layer].value_or(std::numeric_limits<std::int32_t>::max())})
      .scale(config.scales[layer]);
}

}  // namespace detail
}  // namespace attn::lab
