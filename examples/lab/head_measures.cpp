// The kernels of inspect.
#include "head_measures.hpp"

#include <algorithm>
#include <cstdint>

#include "attn/analysis/measure.hpp"
#include "attn/cache/dense.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/ops/attend.hpp"

HeadMeasures measure_heads(int threads, const attn::lab::LayerInputs<>& inputs,
                           const attn::analysis::Request<>& request) {
  const attn::Cpu cpu{.threads = threads};
  const std::int64_t heads = inputs.q.extent(1);
  const std::int64_t tokens = inputs.q.extent(2);

  // With these in place of the values, the pass that finds the log-sum-exps also gives each query's mean key
  // position and its weight on the first key.
  attn::Tensor<float> probes({1, inputs.k.extent(1), tokens, 2});
  for (std::int64_t head = 0; head < probes.extent(1); ++head) {
    for (std::int64_t key = 0; key < tokens; ++key) probes(0, head, key, 0) = static_cast<float>(key);
    probes(0, head, 0, 1) = 1;
  }
  // Through a cache, `attend` needs no kernel but the decoder's.
  attn::DenseCache<float> cache;
  cache.append(cpu, inputs.spec, inputs.k, probes);
  const auto probed = attn::attend(cpu, inputs.spec, inputs.q, cache);

  HeadMeasures found{attn::analysis::measure(cpu, inputs.spec, inputs.q, cache, probed.lse, request),
                     attn::Tensor<double>({heads}), attn::Tensor<double>({heads})};
  const double share = 1 / static_cast<double>(tokens);
  for (std::int64_t head = 0; head < heads; ++head) {
    for (std::int64_t query = 0; query < tokens; ++query) {
      found.mean_distance(head) += share * (static_cast<double>(query) - probed.out(0, head, query, 0));
      found.first_token(head) += share * probed.out(0, head, query, 1);
    }
    found.mean_distance(head) = std::max(found.mean_distance(head), 0.0);
  }
  return found;
}
