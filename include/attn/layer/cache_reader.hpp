#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "attn/heads/grouped.hpp"
#include "attn/layer/joined_heads.hpp"
#include "attn/layer/projections.hpp"
#include "attn/layer/rms_norm.hpp"
#include "attn/layer/shared_step.hpp"
#include "attn/ops/attend.hpp"

namespace attn {

/// A layer that has only query and output projections, and attends to a cache that another layer fills. Its
/// heads must fit that cache, and its rotation be the owner's; its other policies are its own. It never
/// changes, and copies share their weights.
///
/// Paper: Brandon et al., "Reducing Transformer Key-Value Cache Size with Cross-Layer Attention", 2024,
/// arXiv:2405.12981.
template <Backend B, class S, Element T>
class CacheReader {
 public:
  using Space = typename B::Space;

  /// `query`, `output` and optionally `query_norm`.
  using Weights = Projections<T, Space>;

  CacheReader(B backend, const heads::Gqa& heads, S spec, Weights weights)
      : backend_(std::move(backend)),
        heads_(heads),
        spec_(std::move(spec)),
        weights_(std::make_shared<const Weights>(std::move(weights))) {
    const Weights& own = *weights_;
    if (detail::is_given(own.key) || detail::is_given(own.value) || own.key_norm.given()) {
      detail::fail<ArgumentError>(kName, ": key, value or key_norm was given; expected none, since the ",
                                  "cache's owner makes the keys and values");
    }
    detail::check_linear(kName, "query", own.query, heads.heads() * heads.dim(), detail::kAnySize);
    detail::check_linear(kName, "output", own.output, detail::kAnySize, heads.heads() * heads.value_dim());
    detail::check_vector(kName, "query_norm", own.query_norm, heads.dim());
    detail::check_norm_epsilon(kName, own.norm_epsilon);
    detail::check_pairing(kName, spec_.parts().rotation.pairing(), heads.dim());
  }

  const B& backend() const { return backend_; }
  const heads::Gqa& heads() const { return heads_; }
  const S& spec() const { return spec_; }
  const Weights& weights() const { return *weights_; }

  /// `x` is [batch, tokens, width]: the tokens of the owner's call in `step`, or the last few of them.
  template <TensorLike X, class Owner, class Cache>
  Tensor<T, Space> operator()(const X& x, const SharedStep<Owner, Cache>& step) const {
    const auto input = checked(x);
    if (input.extent(1) > step.tokens()) {
      detail::fail<ShapeError>(kName, ": x has ", input.extent(1), " tokens; expected at most the ",
                               step.tokens(), " of the owner's call");
    }
    return attend(input, step.source(), {});
  }

  /// Attends to a cache, an engine's pages or a tile source as it stands. `options` places the tokens of `x`,
  /// which are otherwise the latest.
  ///
  /// Pitfall: once a layer's call has ended, its cache may have dropped keys that those tokens saw.
  template <TensorLike X, KeyValues Cache>
  Tensor<T, Space> read(const X& x, const Cache& cache, const Options<Space>& options = {}) const {
    return attend(checked(x), detail::make_source(kName, Options<Space>{}, cache), options);
  }

 private:
  static constexpr const char* kName = "CacheReader";

  template <class X>
  View<const T, Space> checked(const X& x) const {
    return detail::checked_input<T, Space>(kName, "x", x, weights_->query.weight.extent(1));
  }

  template <class Source>
  Tensor<T, Space> attend(View<const T, Space> x, const Source& source, const Options<Space>& options) const {
    const SourceShape held = source.shape();
    detail::check_shape(kName, "the cache's [batch, kv_heads, key dim, value dim]",
                        {held.batch, held.kv_heads, held.dim, held.value_dim},
                        {x.extent(0), heads_.kv_heads(), heads_.dim(), heads_.value_dim()});
    const auto q =
        detail::project_and_norm(backend_, x, weights_->query, weights_->query_norm, weights_->norm_epsilon);
    auto out = detail::joined_output(backend_, heads_, q);
    attend_into(backend_, spec_, detail::by_head(q, heads_.heads()), source,
                {detail::by_head(out, heads_.heads())}, options);
    return detail::project(backend_, detail::read_only(out), weights_->output);
  }

  B backend_;
  heads::Gqa heads_;
  S spec_;
  std::shared_ptr<const Weights> weights_;
};

template <class B, class S, class Weights>
CacheReader(B, heads::Gqa, S, Weights) -> CacheReader<B, S, typename Weights::Value>;

}  // namespace attn
