#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/core/rotate_call.hpp"
#include "attn/ops/encode.hpp"
#include "attn/ops/prepare.hpp"
#include "attn/select/detail/future_queries.hpp"
#include "attn/select/detail/open_evidence.hpp"
#include "attn/select/detail/rerun.hpp"
#include "attn/select/evidence.hpp"

namespace attn {

namespace detail {

template <class B, class R, class T, class Space>
Placed<const T, Space> turn_keys(const B& backend, const R& bound, EvidenceParts<T, Space>& parts) {
  const CacheSource<T, Space>& source = parts.source;
  parts.turned_keys = copy_keys(backend, source);
  rotate_bound(backend, bound, parts.turned_keys.view(),
               source.encoding.renumber ? Positions<Space>{} : source.positions, source.extents.kv_heads);
  return {parts.turned_keys.view()};
}

/// The part of the evidence that depends on the rotation alone.
template <class B, class R, class T, class Space>
void gather_rotated(const B& backend, const R& rotation, EvidenceParts<T, Space>& parts) {
  const Needs& needs = parts.needs;
  TokenTables<T, Space>& tables = parts.tables;
  const SourceShape& held = parts.source.extents;
  const bool has_queries = tables.unrotated_queries.given();
  const View<const T, Space> none(nullptr, {held.batch, held.kv_heads, 0, held.dim});
  const Spec<R> encoder({.rotation = rotation});
  const auto lent = lender(backend);
  const auto call =
      prepare("evict", lent, encoder, {}, has_queries ? tables.unrotated_queries : none, parts.source);
  if (parts.scale == 0) parts.scale = call.scale;

  const Placed<const T, Space>& stored = parts.source.rows;
  if (needs.keys_and_values || needs.distance) {
    tables.keys = call.rotate_keys ? turn_keys(backend, call.rotation, parts) : stored;
    tables.values = stored;
  }
  if (needs.unrotated_keys) {
    const bool are_rotated = rotation.pairing().dim > 0 && !call.rotate_keys;
    tables.unrotated_keys =
        are_rotated ? turn_keys(backend, Reversed<decltype(call.rotation)>{call.rotation}, parts) : stored;
  }
  if (!has_queries) return;
  parts.rotated_queries = unfilled<T>(backend, call.q.shape());
  rotate_queries_into(backend, call, parts.rotated_queries.view());
  tables.queries = parts.rotated_queries.view();
  if (needs.query_moments) gather_moments(backend, rotation, call.problem, parts);
}

/// The evidence's tokens with rotated keys, so that many calls need not each rotate them.
template <class B, class R, class T, class Space>
CacheSource<T, Space> rotated_source(const B& backend, const R& rotation,
                                     const EvidenceParts<T, Space>& parts, Tensor<T, Space>& values) {
  if (parts.source.encoding.rotation != 0 || !parts.turned_keys.given()) return parts.source;
  values = copy_values(backend, parts.source);
  auto source = source_over_copies<T, Space>(parts.source, parts.turned_keys.view(), values.view());
  source.encoding.probed = -1;
  source.encoding.rotation = fingerprint(rotation, source.encoding.probed);
  return source;
}

}  // namespace detail

namespace select {

/// Completes the evidence with all that depends on the spec that the tokens are attended with.
///
/// Wherever selection takes a spec, it also takes any object with a member `void gather(Evidence&) const`
/// that calls this. The member may be virtual, so that the spec's type is erased.
template <Backend B, class S, class T, class Space>
void gather(const B& backend, const S& spec, Evidence<T, Space>& evidence) {
  if constexpr (requires { spec.gather(evidence); }) {
    spec.gather(evidence);
  } else {
    static_assert(!detail::kDrops<S>,
                  "attn: dropout is for attend and backward; pass spec.without_dropout()");
    static_assert(
        requires { spec.parts(); }, "attn: policies go in a spec, as in attn::spec().mask(my_mask)");
    detail::EvidenceParts<T, Space>& parts = evidence.parts();
    // A cache knows the scale that its queries go with, which under MLA need not be the spec's.
    if (parts.scale == 0) parts.scale = spec.parts().scale.value_or(0);
    detail::gather_rotated(backend, spec.parts().rotation, parts);
    if (evidence.queries() == 0) return;
    if (parts.needs.recent_mass) detail::gather_recent_mass(backend, spec.scale(parts.scale), parts);
    if (parts.needs.distance) {
      Tensor<T, Space> values;
      detail::gather_distant_mass(backend, spec.scale(parts.scale),
                                  detail::rotated_source(backend, spec.parts().rotation, parts, values),
                                  parts);
    }
  }
}

}  // namespace select
}  // namespace attn
