#pragma once

#include <cstdint>
#include <vector>

#include "conformance/matrix/errors.hpp"
#include "conformance/matrix/layers.hpp"

namespace matrix {

/// A prompt, decoded tokens and a chunk. The last tokens pass the length that the scalings were trained for.
inline constexpr Step kEvictionSteps[] = {{0, 40},  {40, 41}, {41, 42}, {42, 43},
                                          {43, 46}, {46, 47}, {47, 48}, {48, 49}};

/// What a text leaves behind in a cache that selects.
struct Trace {
  attn::Tensor<double> outputs{{kBatch, kTokens, kWidth}};

  /// The positions that each KV head held after each step.
  std::vector<std::vector<std::int32_t>> kept = {};

  double error_from(const Trace& exact) const { return worst_error(outputs, exact.outputs, kEvictionSteps); }

  template <class Y>
  void record(Step step, const Y& y) {
    attn::detail::copy(attn::detail::Serial{}, y.view(), outputs.view().slice(1, step.first, step.tokens()));
  }
};

/// The case's mask must be the same at every step.
template <class T, class B, class Layer, class Cache>
Trace trace_of(Run<T, B>& run, const Layer& layer, const attn::Tensor<T, typename B::Space>& text,
               Cache cache) {
  Trace trace;
  for (const Step step : kEvictionSteps) {
    trace.record(step, attn::to_host(layer.backend(), layer(run.embedded(text, step), cache)));
    const auto positions = attn::to_host(layer.backend(), cache.positions());
    for (std::int64_t batch = 0; batch < kBatch; ++batch) {
      for (std::int64_t head = 0; head < positions.extent(1); ++head) {
        const std::int32_t* const row = positions.view().at(batch, head);
        trace.kept.emplace_back(row, row + cache.count(batch, head));
      }
    }
  }
  return trace;
}

}  // namespace matrix
