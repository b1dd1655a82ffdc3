#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "attn/cache/copy_tokens.hpp"
#include "attn/core/linear.hpp"
#include "attn/heads/mla.hpp"
#include "attn/layer/head_products.hpp"
#include "attn/layer/joined_heads.hpp"
#include "attn/layer/one_kv_head.hpp"
#include "attn/layer/projections.hpp"
#include "attn/layer/rms_norm.hpp"
#include "attn/ops/attend.hpp"

namespace attn::detail {

/// `GroupedSteps`' counterpart for latent attention. Checkpoints put a head's rotary part last; here it comes
/// first, where rotations look for it.
template <class T, class Space>
class MlaSteps {
  using Owned = Tensor<T, Space>;
  using Input = View<const T, Space>;

 public:
  using Weights = MlaProjections<T, Space>;

  template <class B>
  MlaSteps(const B& backend, const heads::Mla& heads, Weights weights)
      : heads_(heads), weights_(std::move(weights)) {
    check_weights();
    key_up_transposed_ = cast<T>(backend, kv_up().slice(1, 0, heads.nope_dim()).transposed(1, 2));
  }

  const heads::Mla& heads() const { return heads_; }
  const Weights& weights() const { return weights_; }
  std::int64_t query_width() const {
    return (heads_.q_rank() > 0 ? weights_.query_down : weights_.query).weight.extent(1);
  }
  std::int64_t key_width() const { return weights_.kv_down.weight.extent(1); }

  template <class R>
  void check_rotation(const R& rotation) const {
    check_within_rope_dim(rotation.pairing(), heads_.rope_dim());
  }

  template <class R>
  double default_scale(const R& rotation) const {
    return mla_scale_factor_of(rotation) / std::sqrt(static_cast<double>(heads_.dim()));
  }

  template <class B>
  Owned queries(const B& backend, Input x) const {
    Owned low;
    if (heads_.q_rank() > 0) {
      low = project_and_norm(backend, x, weights_.query_down, weights_.query_norm, weights_.norm_epsilon);
      x = low;
    }
    const Owned stored = project(backend, x, weights_.query);
    const Input q = by_head(stored, heads_.heads());
    return joined(backend, q.slice(3, heads_.nope_dim(), heads_.rope_dim()),
                  q.slice(3, 0, heads_.nope_dim()));
  }

  template <class B>
  JoinedKeys<T, Space> keys(const B& backend, Input x) const {
    const Owned stored = project(backend, x, weights_.kv_down);
    const Input both = by_head(stored, 1);
    Owned latent = cast<T>(backend, both.slice(3, 0, heads_.kv_rank()));
    if (weights_.kv_norm.given())
      rms_norm(backend, latent.data(), weights_.kv_norm, weights_.norm_epsilon, latent);
    return {joined(backend, both.slice(3, heads_.kv_rank(), heads_.rope_dim()), latent)};
  }

  template <class B, class S, class Source>
  Owned attend(const B& backend, const S& spec, const Owned& q, const Source& latents,
               const LayerCall<T, Space>& call) const {
    std::int64_t queries = q.extent(1);
    if constexpr (requires { backend.batch_invariant; }) {
      if (backend.batch_invariant) queries = 1;  // the forms round differently, so all calls take decoding's
    }
    return heads_.form_for(queries, latents.shape().keys) == heads::MlaForm::Absorbed
               ? attend_absorbed(backend, scaled(spec), q, latents, call)
               : attend_expanded(backend, scaled(spec), q, latents, call);
  }

  template <class B>
  Input queries_for_keys(const B& backend, const Owned& q, Owned& holder) const {
    holder = absorb(backend, q);
    return holder.view().transposed(0, 1);
  }

  /// A cache can weigh its latents only by absorbed queries, whichever form attended.
  template <class B, class S, class Cache>
  void observe(const B& backend, const S& spec, const Owned& q, const Tensor<Real<T>, Space>& lse,
               Cache& cache) const {
    if (!cache.needs().mass && cache.needs().queries == 0) {
      return cache.observe(backend, spec, by_head(q, heads_.heads()), lse);
    }
    const Owned absorbed = absorb(backend, q);
    cache.observe(backend, scaled(spec), absorbed.view().transposed(0, 1), lse);
  }

 private:
  /// A call's default scale would come from the latent's size.
  template <class S>
  S scaled(const S& spec) const {
    return spec.scale(spec.parts().scale.value_or(default_scale(spec.parts().rotation)));
  }

  void check_weights() const {
    const bool is_low_rank = heads_.q_rank() > 0;
    if (is_low_rank) {
      check_linear("Attention", "query_down", weights_.query_down, heads_.q_rank(), kAnySize);
      check_vector("Attention", "query_norm", weights_.query_norm, heads_.q_rank());
    } else if (weights_.query_down.weight.given() || weights_.query_down.bias.given() ||
               weights_.query_norm.given()) {
      fail<ArgumentError>(
          "Attention: query_down or query_norm was given and q_rank is 0; expected query alone");
    }
    check_linear("Attention", "query", weights_.query, heads_.heads() * heads_.dim(),
                 is_low_rank ? heads_.q_rank() : kAnySize);
    check_linear("Attention", "kv_down", weights_.kv_down, heads_.cache_width(), kAnySize);
    check_vector("Attention", "kv_norm", weights_.kv_norm, heads_.kv_rank());
    check_shape("Attention", "kv_up", weights_.kv_up.shape(), {heads_.heads() * up_dim(), heads_.kv_rank()});
    check_linear("Attention", "output", weights_.output, kAnySize, heads_.heads() * heads_.value_dim());
    check_norm_epsilon("Attention", weights_.norm_epsilon);
  }

  std::int64_t up_dim() const { return heads_.nope_dim() + heads_.value_dim(); }
  Input kv_up() const { return weights_.kv_up.view().reshaped({heads_.heads(), up_dim(), heads_.kv_rank()}); }

  /// Joins the heads of two [batch, heads, tokens, any], each head's `rotary` part before its `rest`.
  template <class B>
  static Owned joined(const B& backend, Input rotary, Input rest) {
    const std::int64_t count = rest.extent(1);
    auto all =
        unfilled<T>(backend, {rest.extent(0), rest.extent(2), count * (rotary.extent(3) + rest.extent(3))});
    copy(backend, rotary, by_head(all, count).slice(3, 0, rotary.extent(3)));
    copy(backend, rest, by_head(all, count).slice(3, rotary.extent(3), rest.extent(3)));
    return all;
  }

  /// Sees [batch, tokens, heads * dim], or below [heads, batch, tokens, dim], as [heads, batch * tokens,
  /// dim].
  template <class E>
  View<E, Space> rows_of_joined(View<E, Space> x) const {
    return x.reshaped({x.extent(0) * x.extent(1), heads_.heads(), x.extent(2) / heads_.heads()})
        .transposed(0, 1);
  }
  static View<T, Space> rows_of(Owned& x) {
    return x.view().reshaped({x.extent(0), x.extent(1) * x.extent(2), x.extent(3)});
  }

  /// Sees [batch, 1, ...] as [batch, heads, ...].
  template <class E>
  View<E, Space> for_each_head(View<E, Space> x) const {
    if (!x.given()) return x;
    Shape shape = x.shape();
    Shape strides = x.strides();
    shape[1] = heads_.heads();
    strides[1] = 0;
    return {x.data(), shape, strides};
  }

  /// The queries in the latent's space, as [heads, batch, tokens, rope_dim + kv_rank].
  template <class B>
  Owned absorb(const B& backend, const Owned& q) const {
    const std::int64_t rope = heads_.rope_dim();
    auto absorbed = unfilled<T>(backend, {heads_.heads(), q.extent(0), q.extent(1), heads_.cache_width()});
    const Input from = rows_of_joined(q.view());
    copy(backend, from.slice(2, 0, rope), rows_of(absorbed).slice(2, 0, rope));
    multiply_heads(backend, from.slice(2, rope, heads_.nope_dim()), key_up_transposed_.view(),
                   rows_of(absorbed).slice(2, rope, heads_.kv_rank()));
    return absorbed;
  }

  template <class B, class S, class Source>
  Owned attend_absorbed(const B& backend, const S& spec, const Owned& q, const Source& latents,
                        const LayerCall<T, Space>& call) const {
    const Owned absorbed = absorb(backend, q);
    auto mixed = unfilled<T>(backend, {heads_.heads(), q.extent(0), q.extent(1), heads_.kv_rank()});
    attend_into(backend, spec, absorbed.view().transposed(0, 1), latents,
                {mixed.view().transposed(0, 1), call.lse}, call.options);
    auto out = joined_output(backend, heads_, q);
    multiply_heads(backend, read_only(rows_of(mixed)),
                   kv_up().slice(1, heads_.nope_dim(), heads_.value_dim()), rows_of_joined(out.view()));
    return out;
  }

  /// Each head's keys and then its values, as [heads, batch, tokens, dim + value_dim].
  template <class B, class Source>
  Owned expand(const B& backend, const Source& latents) const {
    const std::int64_t rope = heads_.rope_dim();
    const SourceShape held = latents.shape();
    auto all = unfilled<T>(backend, {heads_.heads(), held.batch, held.keys, rope + up_dim()});
    const Owned stored = copy_keys(backend, latents);
    copy(backend, for_each_head(stored.view().slice(3, 0, rope)),
         all.view().transposed(0, 1).slice(3, 0, rope));
    const Owned latent = cast<T>(backend, stored.view().slice(3, rope, heads_.kv_rank()));
    const Input rows = latent.view().reshaped({held.batch * held.keys, 1, heads_.kv_rank()});
    multiply_heads(backend, for_each_head(rows).transposed(0, 1), kv_up(),
                   rows_of(all).slice(2, rope, up_dim()));
    return all;
  }

  template <class B, class S, class Source>
  Owned attend_expanded(const B& backend, const S& spec, const Owned& q, const Source& latents,
                        const LayerCall<T, Space>& call) const {
    const Owned all = expand(backend, latents);
    const Input keys = all.view().transposed(0, 1).slice(3, 0, heads_.dim());
    const Input values = all.view().transposed(0, 1).slice(3, heads_.dim(), heads_.value_dim());
    auto spread = source_over_copies(latents, keys, values);
    spread.positions.table = for_each_head(latents.positions.table);
    spread.counts.table = for_each_head(latents.counts.table);
    spread.ends.table = for_each_head(latents.ends.table);

    const auto first = source_over_copies(latents, keys.slice(1, 0, 1), values.slice(1, 0, 1));
    const auto tables = lender(backend);
    const auto bound = prepare("Attention", tables, spec, call.options, by_head(q, heads_.heads()), first);
    auto out = joined_output(backend, heads_, q);
    backend.attend(spread_over_heads(bound, spread), by_head(out, heads_.heads()), call.lse, {});
    return out;
  }

  heads::Mla heads_;
  Weights weights_;
  Owned key_up_transposed_;  ///< [heads, kv_rank, nope_dim]
};

}  // namespace attn::detail
