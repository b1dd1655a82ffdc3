#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/core/call.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/checks.hpp"
#include "attn/ops/length.hpp"

namespace attn {

namespace detail {

template <class R, class T, class Space>
struct RotateInPlace {
  R rotation;
  View<T, Space> x;
  Positions<Space> positions;
  std::int32_t group;  ///< heads of `x` per KV head

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t index, Lane lane) const {
    const Place at = place_of(index, x.extent(1), x.extent(2));
    const RotarySite site{at.batch, at.head / group, positions(at.batch, at.head, at.token)};
    T* const row = x.at(at.batch, at.head, at.token);
    if constexpr (Space::kRowLanes == 1) {
      rotate_row(rotation, site, row);
    } else {
      rotate_lane(rotation, rotation.pairing(), site, row, lane);
    }
  }
};

/// Rotates [batch, heads, tokens, dim] in place by a rotation that is bound. Its rows must be contiguous.
template <class B, class R, class T, class Space>
void rotate_bound(const B& backend, const R& bound, View<T, Space> x, Positions<Space> positions,
                  std::int64_t kv_heads) {
  if (x.size() == 0 || bound.pairing().dim == 0) return;
  const auto group = static_cast<std::int32_t>(x.extent(1) / kv_heads);
  for_each_row(backend, x.extent(0) * x.extent(1) * x.extent(2), 4 * bound.pairing().dim,
               RotateInPlace<R, T, Space>{bound, x, positions, group});
}

/// Checks and binds a rotation for a tensor of keys at these positions.
template <class R, class B, class Space>
auto bind_for_keys(const char* operation, const R& rotation, const B& tables, const Shape& x,
                   Positions<Space> positions) {
  check_pairing(operation, rotation.pairing(), x[3]);
  const auto sequence_length = [&](std::int32_t batch) { return length_of(positions, batch, x[2]); };
  const std::int64_t length = checked_length(operation, x[0], sequence_length, {}, follows_length(rotation));
  return bind_as<Role::Rotation>(rotation, tables, {x[0], x[1], x[1], x[2], x[2], x[3], 0, length});
}

/// `rotate_bound` for a rotation that is not bound yet. Each head counts as a KV head.
template <class B, class R, class T, class Space>
void rotate_tensor(const B& backend, const R& rotation, View<T, Space> x, Positions<Space> positions) {
  const auto tables = lender(backend);
  rotate_bound(backend, bind_for_keys("encode", rotation, tables, x.shape(), positions), x, positions,
               x.extent(1));
}

}  // namespace detail

/// A rotated copy of [batch, heads, tokens, dim], whose tokens sit at `first_position` and onwards. A
/// rotation that reads `RotarySite::kv_head` gets the head of `x`, even if those are query heads.
template <Backend B, Rotation R, TensorLike X>
auto encode(const B& backend, const R& rotation, const X& x, std::int64_t first_position = 0) {
  detail::check_four_axes("encode", "x", x.shape());
  const std::int32_t first = detail::checked_start("encode", "first_position", first_position, x.extent(2));
  auto turned = cast<typename X::Value>(backend, x);
  detail::rotate_tensor(backend, rotation, turned.view(), {.first = first});
  return turned;
}

/// The same with each token's position: [tokens], [batch, tokens] or [batch, heads, tokens].
template <Backend B, Rotation R, TensorLike X>
auto encode(const B& backend, const R& rotation, const X& x,
            std::type_identity_t<View<const std::int32_t, typename B::Space>> positions) {
  detail::check_four_axes("encode", "x", x.shape());
  const auto table = detail::checked_positions("encode", "positions", positions, x.shape());
  auto turned = cast<typename X::Value>(backend, x);
  detail::rotate_tensor(backend, rotation, turned.view(), {.table = table});
  return turned;
}

}  // namespace attn
