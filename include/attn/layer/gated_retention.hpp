#pragma once

#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>

#include "attn/approx/retention.hpp"
#include "attn/cache/storage.hpp"
#include "attn/heads/grouped.hpp"
#include "attn/layer/feed_forward.hpp"
#include "attn/layer/joined_heads.hpp"
#include "attn/layer/projections.hpp"
#include "attn/layer/rms_norm.hpp"

namespace attn {

/// The weights of a `GatedRetention` layer. Heads lie one after another along a projection's outputs.
template <Element T, class MemorySpace = Host>
struct RetentionProjections {
  using Value = T;
  using Space = MemorySpace;

  Linear<T, Space> query = {};   ///< [heads * dim, width]
  Linear<T, Space> key = {};     ///< [kv_heads * dim, width]
  Linear<T, Space> value = {};   ///< [kv_heads * value_dim, width]
  Linear<T, Space> decay = {};   ///< [kv_heads, width]
  Linear<T, Space> gate = {};    ///< [heads * value_dim, width]
  Linear<T, Space> output = {};  ///< [any width, heads * value_dim]
  double decay_temperature = 16;
  double norm_epsilon = 1e-6;
};

namespace detail {

/// ln(sigmoid(z)) / temperature, without forming the sigmoid, which rounds to 0 or 1.
template <class T>
struct LogDecay {
  const T* logits;
  Real<T>* log_gates;
  double temperature;

  ATTN_HD void operator()(std::int64_t i) const {
    const auto z = convert<double>(logits[i]);
    log_gates[i] =
        static_cast<Real<T>>((smaller(z, 0.0) - std::log1p(std::exp(-std::fabs(z)))) / temperature);
  }
};

}  // namespace detail

/// `approx::retain` with its projections, over [batch, tokens, width]. It never changes, and copies share
/// their weights.
///
/// Formula: each token's gate is sigmoid(decay(x))^(1 / decay_temperature). Each head's result o is scaled to
/// a root mean square of 1, and y = output(SiLU(gate(x)) * o).
///
/// Paper: Sun et al., "You Only Cache Once", 2024, arXiv:2405.05254.
template <Backend B, class S, Element T>
class GatedRetention {
 public:
  using Space = typename B::Space;
  using Weights = RetentionProjections<T, Space>;
  using State = approx::RunningState<T, Space>;

  GatedRetention(B backend, const heads::Gqa& heads, S spec, Weights weights,
                 const approx::Retention& method = {})
      : backend_(std::move(backend)),
        heads_(heads),
        spec_(std::move(spec)),
        weights_(std::make_shared<const Weights>(std::move(weights))),
        method_(method) {
    const Weights& own = *weights_;
    const std::int64_t joined = heads.heads() * heads.value_dim();
    detail::check_linear(kName, "query", own.query, heads.heads() * heads.dim(), detail::kAnySize);
    detail::check_linear(kName, "key", own.key, heads.kv_heads() * heads.dim(), width());
    detail::check_linear(kName, "value", own.value, heads.kv_heads() * heads.value_dim(), width());
    detail::check_linear(kName, "decay", own.decay, heads.kv_heads(), width());
    detail::check_linear(kName, "gate", own.gate, joined, width());
    detail::check_linear(kName, "output", own.output, detail::kAnySize, joined);
    detail::check_norm_epsilon(kName, own.norm_epsilon);
    detail::check_pairing(kName, spec_.parts().rotation.pairing(), heads.dim());
    if (!std::isfinite(own.decay_temperature) || own.decay_temperature <= 0) {
      detail::fail<ArgumentError>(kName, ": decay_temperature is ", own.decay_temperature,
                                  "; expected a finite number above 0");
    }
    Tensor<T> ones({heads.value_dim()});
    for (T& one : ones) one = detail::convert<T>(1.0F);
    no_gain_ = std::make_shared<const Tensor<T, Space>>(to(backend_, ones));
  }

  const B& backend() const { return backend_; }
  const heads::Gqa& heads() const { return heads_; }
  const S& spec() const { return spec_; }
  const Weights& weights() const { return *weights_; }

  /// An empty state.
  State cache() const { return {}; }

  /// Within `x` alone.
  template <TensorLike X>
  Tensor<T, Space> operator()(const X& x) const {
    return retain(detail::checked_input<T, Space>(kName, "x", x, width()));
  }

  /// After the tokens in `state`, which then holds these too. If it throws, the state is as it was.
  template <TensorLike X>
  Tensor<T, Space> operator()(const X& x, State& state) const {
    detail::Undo<State> change(state);
    auto y = retain(detail::checked_input<T, Space>(kName, "x", x, width()), state);
    change.commit();
    return y;
  }

 private:
  static constexpr const char* kName = "GatedRetention";

  std::int64_t width() const { return weights_->query.weight.extent(1); }

  template <class... States>
  Tensor<T, Space> retain(View<const T, Space> x, States&... state) const {
    const Weights& own = *weights_;
    const auto q = detail::project(backend_, x, own.query);
    const auto k = detail::project(backend_, x, own.key);
    const auto v = detail::project(backend_, x, own.value);
    const auto logits = detail::project(backend_, x, own.decay);
    auto log_gates = detail::unfilled<Real<T>>(backend_, logits.shape());
    backend_.for_each(logits.size(), 40,
                      detail::LogDecay<T>{logits.data(), log_gates.data(), own.decay_temperature});

    const auto out = approx::retain(
        backend_, method_, spec_, detail::by_head(q, heads_.heads()), detail::by_head(k, heads_.kv_heads()),
        detail::by_head(v, heads_.kv_heads()), log_gates.view().transposed(1, 2), state...);
    auto joined = detail::joined_output(backend_, heads_, q);
    detail::copy(backend_, out.view(), detail::by_head(joined, heads_.heads()));
    detail::rms_norm(backend_, joined.data(), *no_gain_, own.norm_epsilon, joined);
    return detail::gate_and_project(backend_, x, own.gate, joined, own.output);
  }

  B backend_;
  heads::Gqa heads_;
  S spec_;
  std::shared_ptr<const Weights> weights_;
  approx::Retention method_;
  std::shared_ptr<const Tensor<T, Space>> no_gain_;
};

template <class B, class S, class Weights>
GatedRetention(B, heads::Gqa, S, Weights) -> GatedRetention<B, S, typename Weights::Value>;
template <class B, class S, class Weights>
GatedRetention(B, heads::Gqa, S, Weights, approx::Retention) -> GatedRetention<B, S, typename Weights::Value>;

}  // namespace attn
