#pragma once

#include <cstdint>

#include "attn/analysis/request.hpp"
#include "attn/core/tensor.hpp"
#include "attn/lab/layer_inputs.hpp"

/// What `inspect` finds in one layer.
struct HeadMeasures : attn::analysis::Measures<> {
  /// [heads]: means over the queries of the tokens back to a key, by weight, and of the first key's weight.
  attn::Tensor<double> mean_distance;
  attn::Tensor<double> first_token;
};

HeadMeasures measure_heads(int threads, const attn::lab::LayerInputs<>& inputs,
                           const attn::analysis::Request<>& request);
