#pragma once

#include <cstdint>

#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"

// Copies of a call's queries and keys as the logits see them. The copies' rows must be contiguous.

namespace attn::detail {

/// A bound rotation's inverse.
template <class R>
struct Reversed {
  R rotation;

  ATTN_HD Pairing pairing() const { return rotation.pairing(); }
  ATTN_HD double angle(std::int32_t pair, RotarySite site) const { return -angle_of(rotation, pair, site); }
  ATTN_HD double attention_factor() const { return 1 / attention_factor_of(rotation); }
};

template <class C, class T>
struct RotateQuery {
  C call;
  View<T, typename C::Space> to;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, call.problem.heads, call.problem.queries);
    const Site site = call.query_site(call.first_sequence + at.batch, at.head, at.token);
    const auto from = [&](int channel) {
      return convert<Real<T>>(*call.q.at(at.batch, at.head, at.token, channel));
    };
    write_rotated(call.rotation, call.rotation.pairing(), call.rotary_query(site), from, call.problem.dim,
                  to.at(at.batch, at.head, at.token), lane);
  }
};

template <class C, class T>
struct RotateKey {
  C call;
  View<T, typename C::Space> to;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, call.problem.kv_heads, call.problem.keys);
    const Head head{call.first_sequence + at.batch, at.head};
    if (at.token >= call.source.count(head)) return;
    const auto from = [&](int channel) -> Real<T> { return call.source.key(head, at.token, channel); };
    write_rotated(call.rotation, call.rotate_keys ? call.rotation.pairing() : Pairing{},
                  call.rotary_key(head, at.token), from, call.problem.dim, to.at(at.batch, at.head, at.token),
                  lane);
  }
};

template <class B, class C, class T, class Space>
void rotate_queries_into(const B& backend, const C& call, View<T, Space> to) {
  const Problem& p = call.problem;
  for_each_row(backend, p.batch * p.heads * p.queries, 4 * p.dim, RotateQuery<C, T>{call, to});
}

/// Slots beyond a head's count are left as they were.
template <class B, class C, class T, class Space>
void rotate_keys_into(const B& backend, const C& call, View<T, Space> to) {
  const Problem& p = call.problem;
  for_each_row(backend, p.batch * p.kv_heads * p.keys, 4 * p.dim, RotateKey<C, T>{call, to});
}

}  // namespace attn::detail
