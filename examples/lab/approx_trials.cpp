// The kernels of approx.
#include "approx_trials.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "attn/analysis/request.hpp"
#include "attn/approx/hierarchical.hpp"
#include "attn/approx/linear.hpp"
#include "attn/approx/linformer.hpp"
#include "attn/approx/performer.hpp"
#include "attn/approx/routing.hpp"
#include "attn/approx/top_k.hpp"
#include "attn/cache/dense.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/lab/head_speed.hpp"
#include "attn/lab/stopwatch.hpp"
#include "attn/ops/encode.hpp"

namespace {

namespace approx = attn::approx;
namespace lab = attn::lab;

/// A layer's inputs, with the keys rotated once as in a cache. The types of the calls are the decoder's where
/// they can be, so that few kernels are compiled.
class TriedLayer {
 public:
  using Floats = attn::Tensor<float>;

  TriedLayer(int threads, const lab::LayerInputs<>& inputs, const ApproxFlags& flags)
      : cpu_{.threads = threads},
        inputs_(inputs),
        flags_(flags),
        rotated_q_(attn::encode(cpu_, inputs.spec.parts().rotation, inputs.q)),
        rotated_k_(attn::encode(cpu_, inputs.spec.parts().rotation, inputs.k)) {
    cache_.append(cpu_, inputs.spec, inputs.k, inputs.v);
  }

  /// Makes the trial's weights, if it has any, and returns what is timed.
  std::function<Floats()> call(const Trial& trial) const {
    const std::int64_t setting = trial.setting;
    const auto unmasked = inputs_.spec.without_mask();
    if (trial.mask == "none") {
      const auto plain = unmasked.without_position();
      if (trial.method == "exact")
        return [this, plain] { return attn::attend(cpu_, plain, rotated_q_, rotated_k_, inputs_.v).out; };
      return [this, plain, means = run_means(setting)] {
        return approx::attend(cpu_, approx::Linformer{means, means}, plain, rotated_q_, rotated_k_,
                              inputs_.v);
      };
    }

    const auto causal = unmasked.mask(attn::mask::Causal{});
    if (trial.method == "linear") return by(approx::Linear{}, causal);
    if (trial.method == "performer") {
      return [this, causal, drawn = approx::orthogonal_features(setting, dim(), flags_.seed)] {
        return approx::attend(cpu_, approx::Performer{.projection = drawn}, causal, inputs_.q, cache_);
      };
    }

    const attn::mask::Window widest{std::numeric_limits<std::int32_t>::max()};
    const lab::ModelSpec spec = trial.mask == "window" ? inputs_.spec : unmasked.mask(widest);
    const approx::Hierarchical regions{.keep = setting, .region = flags_.region_size};
    if (trial.method == "topk") return by(approx::TopK{.keep = setting}, spec);
    if (trial.method == "coarse")
      return by(approx::TopK{.keep = flags_.coarse_top_k, .coarse = regions}, spec);
    if (trial.method == "hierarchical") return by(regions, spec);
    if (trial.method == "routing") return by(random_router(setting), spec);
    return [this, spec] { return attn::attend(cpu_, spec, inputs_.q, cache_).out; };
  }

 private:
  std::int64_t tokens() const { return inputs_.q.extent(2); }
  std::int64_t dim() const { return inputs_.q.extent(3); }

  template <class Method, class S>
  std::function<Floats()> by(Method method, S spec) const {
    return
        [this, own = std::move(method), spec] { return approx::attend(cpu_, own, spec, inputs_.q, cache_); };
  }

  /// Stands in for a trained one.
  approx::Routing<> random_router(std::int64_t keep) const {
    const auto matrix = [this](std::int64_t outputs, std::int64_t which) {
      const auto stream = static_cast<std::int64_t>(attn::detail::hash(flags_.seed, which));
      return lab::detail::seeded_noise(cpu_, {outputs, dim()}, stream,
                                       1 / std::sqrt(static_cast<double>(dim())));
    };
    return {.hidden = {matrix(dim(), 0)},
            .logits = {matrix(attn::detail::ceil_div(tokens(), flags_.region_size), 1)},
            .keep = keep,
            .region = flags_.region_size};
  }

  /// Stands in for Linformer's trained E and F: each row averages a run of tokens.
  Floats run_means(std::int64_t mixtures) const {
    const std::int64_t rows = std::min(mixtures, tokens());
    Floats means({rows, tokens()});
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t first = attn::analysis::cell_start(row, rows, tokens());
      const std::int64_t count = attn::analysis::cell_start(row + 1, rows, tokens()) - first;
      std::fill_n(&means(row, first), count, 1 / static_cast<float>(count));
    }
    return means;
  }

  attn::Cpu cpu_;
  const lab::LayerInputs<>& inputs_;
  const ApproxFlags& flags_;
  Floats rotated_q_;
  Floats rotated_k_;
  attn::DenseCache<float> cache_;
};

double relative_error(const attn::Tensor<float>& got, const attn::Tensor<float>& exact) {
  double gaps = 0;
  double squares = 0;
  for (std::int64_t i = 0; i < exact.size(); ++i) {
    const double value = exact.data()[i];
    gaps += (got.data()[i] - value) * (got.data()[i] - value);
    squares += value * value;
  }
  return gaps == 0 ? 0 : std::sqrt(gaps / squares);
}

}  // namespace

std::vector<TrialResult> run_trials(int threads, const lab::LayerInputs<>& inputs,
                                    const std::vector<Trial>& trials, const ApproxFlags& flags) {
  const TriedLayer layer(threads, inputs, flags);
  std::map<std::string, attn::Tensor<float>> exact;
  std::vector<TrialResult> results(trials.size());
  // The trials run in turns, so that a busy machine slows all alike.
  for (std::int64_t round = 0; round < flags.rounds; ++round) {
    for (std::size_t i = 0; i < trials.size(); ++i) {
      const auto call = layer.call(trials[i]);
      lab::detail::Stopwatch watch;
      const attn::Tensor<float> out = call();
      results[i].ms = std::min(results[i].ms, 1000 * watch.lap());
      if (round > 0) continue;
      if (trials[i].method == "exact") exact.emplace(trials[i].mask, out);
      results[i].error = relative_error(out, exact.at(trials[i].mask));
    }
  }
  return results;
}
