#pragma once

#include <cstdint>

#include "attn/library.hpp"
#include "conformance/specs.hpp"

// The spec of the suite's gradient cases. Each of its policies can be set to change nothing.

namespace training {

struct Turning {
  attn::Pairing pairs;

  ATTN_HD attn::Pairing pairing() const { return pairs; }
  ATTN_HD static double angle(std::int32_t pair, std::int32_t position) {
    return position / (1.0 + 7 * pair);
  }
  ATTN_HD static double attention_factor() { return 1.125; }
};

/// Differentiated with dual numbers.
struct Bend {
  float amount;

  template <class Score>
  ATTN_HD Score operator()(Score score, attn::Site /*site*/) const {
    return score + amount * attn::math::tanh(score);
  }
};

/// Gives its own derivative. It comes after the tables, and so scales their gradients.
struct Stretch {
  float amount;

  ATTN_HD float derivative(float /*score*/, attn::Site s) const {
    return 1 + amount * static_cast<float>((s.head + s.q_index + 3 * s.k_pos) & 3);
  }
  template <class Score>
  ATTN_HD Score operator()(Score score, attn::Site s) const {
    return score * derivative(0, s);
  }
};

struct Policies {
  attn::Pairing rotary = {};
  float bend = 0;
  float stretch = 0;
  attn::View<const float> bias = {};
  attn::View<const float> t5_table = {};  ///< reaches 20 positions
  attn::Dropout dropout = {};

  bool any() const {
    return rotary.dim > 0 || bend != 0 || stretch != 0 || bias.given() || t5_table.given() ||
           dropout.rate > 0;
  }

  /// Adds them to `recipe`'s mask, scale and sinks.
  template <class B>
  auto spec(const B& backend, const Recipe& recipe, std::int64_t heads) const {
    const attn::Tensor<float> no_bias({1});
    const attn::Tensor<float> no_table({8, heads});
    return recipe.with_sinks(recipe.masked(), heads)
        .score(Bend{bend})
        .score(attn::score::Bias(attn::to(backend, bias.given() ? bias : no_bias.view())))
        .position(Turning{rotary},
                  attn::position::T5Bias(t5_table.given() ? t5_table : no_table.view(), {.max_distance = 20}),
                  Stretch{stretch})
        .dropout(dropout);
  }
};

/// One step's tensors.
template <class T>
struct Step {
  attn::Tensor<T> q;
  attn::Tensor<T> k;
  attn::Tensor<T> v;
  attn::Tensor<T> grad_out;
  attn::Tensor<attn::Real<T>> grad_lse = {};
};

template <class T>
struct Trained {
  attn::Tensor<T> out;
  attn::Gradients<T> grads;  ///< of the tables that were given
};

}  // namespace training
