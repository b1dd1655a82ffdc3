#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "attn/library.hpp"
#include "conformance/matrix/cases.hpp"
#include "conformance/matrix/policies.hpp"
#include "support/tensors.hpp"

namespace matrix {

/// Runs one case through an `attn::Attention` layer, in element type `T`.
template <class T, class B>
class Run {
  using Space = typename B::Space;
  using Tensor = attn::Tensor<T, Space>;

 public:
  /// Unless `cached`, a step is the last rows of an uncached pass over all the tokens so far.
  Run(B backend, const Case& chosen, bool cached)
      : backend_(std::move(backend)), case_(chosen), cached_(cached) {}

  attn::Tensor<double> outputs() {
    return with_layer([this](const auto& layer, const Tensor& text) { return through(layer, text); });
  }

  /// Gives `use(layer, text)`. The layer has the first step's spec.
  template <class Use>
  auto with_layer(const Use& use) {
    namespace heads = attn::heads;
    switch (case_.heads) {
      case Heads::Mha:
        return grouped(use, heads::Mha{{.heads = kHeads, .dim = kHeadDim}});
      case Heads::Mqa:
        return grouped(use, heads::Mqa{{.heads = kHeads, .dim = kHeadDim}});
      case Heads::Gqa:
        return grouped(use, heads::Gqa{{.heads = kHeads, .kv_heads = 2, .dim = kHeadDim}});
      case Heads::SharedKv:
      case Heads::SharedRotatedKv:
        return shared(
            use, heads::SharedKv{{kHeads, 2, kHeadDim, kRopeDim, case_.heads == Heads::SharedRotatedKv}});
      default:
        return latent(
            use, case_.heads == Heads::AbsorbedMla ? heads::MlaForm::Absorbed : heads::MlaForm::Expanded);
    }
  }

  /// The step's embeddings, with the positions of an additive encoder.
  Tensor embedded(const Tensor& text, Step step) {
    const auto x = text.view().slice(1, step.first, step.tokens());
    const auto with = [&](const auto& encoder) {
      return attn::add_positions(backend_, encoder, x, step.first);
    };
    seed_ = 100;  // the same encoder at every step
    if (case_.position == Position::Sinusoidal) return with(position::Sinusoidal{});
    if (case_.position == Position::Learned)
      return with(position::Learned<T, Space>{drawn({kTokens, kWidth}, 0.5)});
    if (case_.position == Position::Cape)
      return with(position::Cape<T, Space>{linear(16, 2 * kWidth), linear(kWidth, 16)});
    return attn::to(backend_, x);
  }

 private:
  /// Each element type holds these numbers exactly, so all runs of a case have the same inputs.
  Tensor drawn(const attn::Shape& shape, double spread = 1) {
    attn::Tensor<float> exact = noise(shape, ++seed_, static_cast<float>(spread));
    for (float& x : exact) x = static_cast<float>(attn::bf16(std::round(x * 1024) / 1024));
    return attn::to(backend_, attn::cast<T>(attn::detail::Serial{}, exact));
  }

  attn::Linear<T, Space> linear(std::int64_t outputs, std::int64_t inputs) {
    return {drawn({outputs, inputs}, 1 / std::sqrt(static_cast<double>(inputs)))};
  }

  template <class Use>
  auto grouped(const Use& use, const attn::heads::Gqa& heads) {
    const std::int64_t keys = heads.kv_heads() * kHeadDim;
    return with_weights(use, heads,
                        attn::Projections<T, Space>{linear(kHeads * kHeadDim, kWidth), linear(keys, kWidth),
                                                    linear(keys, kWidth), linear(kWidth, kHeads * kHeadDim)});
  }

  template <class Use>
  auto shared(const Use& use, const attn::heads::SharedKv& heads) {
    return with_weights(use, heads,
                        attn::Projections<T, Space>{.query = linear(kHeads * kHeadDim, kWidth),
                                                    .key = linear(heads.kv_heads() * kHeadDim, kWidth),
                                                    .output = linear(kWidth, kHeads * heads.value_dim())});
  }

  template <class Use>
  auto latent(const Use& use, attn::heads::MlaForm form) {
    const attn::heads::Mla heads{{.heads = kHeads,
                                  .q_rank = 18,
                                  .kv_rank = 14,
                                  .nope_dim = kHeadDim - kRopeDim,
                                  .rope_dim = kRopeDim,
                                  .value_dim = 10,
                                  .form = form}};
    return with_weights(
        use, heads,
        attn::MlaProjections<T, Space>{
            .query_down = linear(heads.q_rank(), kWidth),
            .query_norm = drawn({heads.q_rank()}),
            .query = linear(kHeads * kHeadDim, heads.q_rank()),
            .kv_down = linear(heads.kv_rank() + kRopeDim, kWidth),
            .kv_norm = drawn({heads.kv_rank()}),
            .kv_up = linear(kHeads * (heads.nope_dim() + heads.value_dim()), heads.kv_rank()).weight.tensor(),
            .output = linear(kWidth, kHeads * heads.value_dim())});
  }

  template <class Use, class Variant, class Weights>
  auto with_weights(const Use& use, const Variant& heads, Weights weights) {
    const Tensor text = drawn({kBatch, kTokens, kWidth}, 0.8);
    const attn::Attention weighted{backend_, heads, spec_of(backend_, case_, heads.kv_heads(), kSteps[0]),
                                   std::move(weights)};
    return use(weighted, text);
  }

  template <class Layer>
  attn::Tensor<double> through(const Layer& weighted, const Tensor& text) {
    auto cache = weighted.cache();
    attn::Tensor<double> all({kBatch, kTokens, kWidth});
    for (const Step step : kSteps) {
      const Step given{cached_ ? step.first : 0, step.end};
      const auto layer = weighted.with_spec(spec_of(backend_, case_, weighted.heads().kv_heads(), given));
      const Tensor x = embedded(text, given);
      const auto y = attn::to_host(backend_, cached_ ? layer(x, cache) : layer(x));
      attn::detail::copy(attn::detail::Serial{}, y.view().slice(1, step.first - given.first, step.tokens()),
                         all.view().slice(1, step.first, step.tokens()));
    }
    return all;
  }

  B backend_;
  Case case_;
  bool cached_;
  std::uint32_t seed_ = 0;
};

template <class B>
attn::Tensor<double> run_on(const B& backend, const Case& chosen) {
  if (chosen.element == Element::Bf16) return Run<attn::bf16, B>(backend, chosen, true).outputs();
  if (chosen.element == Element::F16) return Run<attn::f16, B>(backend, chosen, true).outputs();
  return Run<float, B>(backend, chosen, true).outputs();
}

}  // namespace matrix
