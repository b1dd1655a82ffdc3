#pragma once

#include <cstdint>

#include "attn/cache/source.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/rotate_call.hpp"
#include "attn/heads/shared_kv.hpp"
#include "attn/layer/grouped_steps.hpp"

namespace attn::detail {

/// Takes its query's encoding off a row of the output.
template <class C>
struct UnturnOutput {
  C call;
  View<typename C::Value, typename C::Space> out;

  ATTN_HD void operator()(std::int64_t index, Lane lane) const {
    const Place at = place_of(index, call.problem.heads, call.problem.queries);
    rotate_lane(Reversed<const decltype(call.rotation)&>{call.rotation}, call.rotation.pairing(),
                call.rotary_query(call.query_site(at.batch, at.head, at.token)),
                out.at(at.batch, at.head, at.token), lane);
  }
};

/// `GroupedSteps` for K = V, where a rotation may reach the values.
template <class T, class Space>
class SharedKvSteps : public GroupedSteps<heads::SharedKv, T, Space> {
  using Base = GroupedSteps<heads::SharedKv, T, Space>;

 public:
  using Base::Base;
  using Base::heads;

  template <class R>
  void check_rotation(const R& rotation) const {
    check_within_rope_dim(rotation.pairing(), heads().rope_dim());
  }

  template <class B, class S, class Source>
  Tensor<T, Space> attend(const B& backend, const S& spec, const Tensor<T, Space>& q, const Source& source,
                          const LayerCall<T, Space>& asked) const {
    if (!heads().rotated_values() || spec.parts().rotation.pairing().dim == 0) {
      return Base::attend(backend, spec, q, source, asked);
    }
    const auto tables = lender(backend);
    const auto queries = by_head(q, heads().heads());
    const auto call = prepare("Attention", tables, spec, asked.options, queries, source);
    if (!call.rotate_keys) return attend_and_unturn(backend, call, q, asked);

    // Kernels would rotate them as keys, but not as values.
    const SourceShape held = source.shape();
    auto rotated = unfilled<T>(backend, {held.batch, held.kv_heads, held.keys, held.dim});
    rotate_keys_into(backend, call, rotated.view());
    auto on_copies = prepare("Attention", tables, spec, asked.options, queries,
                             source_over_copies(source, read_only(rotated), read_only(rotated)));
    on_copies.rotate_keys = false;
    return attend_and_unturn(backend, on_copies, q, asked);
  }

 private:
  template <class B, class C>
  Tensor<T, Space> attend_and_unturn(const B& backend, const C& call, const Tensor<T, Space>& q,
                                     const LayerCall<T, Space>& asked) const {
    auto joined = joined_output(backend, heads(), q);
    const auto out = by_head(joined, heads().heads());
    backend.attend(call, out, asked.lse, {});
    for_each_row(backend, out.size() / heads().dim(), 4 * heads().rope_dim(), UnturnOutput<C>{call, out});
    return joined;
  }
};

}  // namespace attn::detail
