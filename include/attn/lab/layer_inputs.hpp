#pragma once

#include <cstdint>
#include <functional>

#include "attn/core/view.hpp"
#include "attn/lab/model_spec.hpp"

namespace attn::lab {

/// What one layer's attention is given while a model reads a text. The views last as long as the visit.
template <class Space = Host>
struct LayerInputs {
  std::int64_t layer;

  /// The checkpoint's, as `Decoder::spec` gives it: a layer that was replaced runs under its own.
  ModelSpec spec;

  /// [1, tokens, width]: the normalised hidden states, of which the rest are projections.
  View<const float, Space> x;

  /// [1, heads or KV heads, tokens, dim], unrotated, as `attend` takes them with `spec`.
  View<const float, Space> q;
  View<const float, Space> k;
  View<const float, Space> v;
};

template <class Space = Host>
using LayerVisit = std::function<void(const LayerInputs<Space>&)>;

}  // namespace attn::lab
