#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/core/call.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/checks.hpp"

namespace attn {

namespace detail {

template <class R, class T, class Space>
struct RotateInPlace {
  R rotation;
  View<T, Space> x;
  Positions<Space> positions;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, x.extent(1), x.extent(2));
    rotate_row(rotation, positions(at.batch, at.head, at.token), x.at(at.batch, at.head, at.token), lane);
  }
};

template <class Embedding, class T, class Space>
struct AddEmbedding {
  Embedding embedding;
  View<T, Space> x;
  std::int64_t first_position;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    const std::int64_t token = row % x.extent(1);
    T* const out = x.at(row / x.extent(1), token);
    for (std::int64_t channel = lane.first; channel < x.extent(2); channel += lane.step) {
      out[channel] = convert<T>(convert<Real<T>>(out[channel]) + embedding(first_position + token, channel));
    }
  }
};

/// Rotates [batch, heads, tokens, dim] in place. Its rows must be contiguous.
template <class B, class R, class T, class Space>
void rotate_tensor(const B& backend, const R& rotation, View<T, Space> x, Positions<Space> positions) {
  const Pairing pairing = rotation.pairing();
  check_pairing("encode", pairing, x.extent(3));
  if (pairing.dim == 0) return;
  const std::int64_t heads = x.extent(1);
  const std::int64_t tokens = x.extent(2);
  const auto& tables = lender(backend);
  auto bound =
      bind_as<Role::Rotation>(rotation, tables, {x.extent(0), heads, heads, tokens, tokens, x.extent(3), 0});
  for_each_row(backend, x.extent(0) * heads * tokens, 4 * pairing.dim,
               RotateInPlace<decltype(bound), T, Space>{bound, x, positions});
}

}  // namespace detail

/// A rotated copy of [batch, heads, tokens, dim], whose tokens sit at `first_position` and onwards.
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

/// Embeddings, [batch, tokens, width], plus an additive encoder's vectors for `first_position` and onwards.
template <Backend B, class Encoder, TensorLike X>
auto add_positions(const B& backend, const Encoder& encoder, const X& x, std::int64_t first_position = 0) {
  using T = typename X::Value;
  if (x.rank() != 3)
    detail::fail<ShapeError>("add_positions: x is ", x.shape(), "; expected [batch, tokens, width]");
  const std::int64_t tokens = x.extent(1);
  const std::int64_t width = x.extent(2);
  detail::checked_start("add_positions", "first_position", first_position, tokens);
  auto embedding = encoder.embedding(first_position + tokens, width);
  using Embedding = decltype(embedding);
  if constexpr (requires { typename Embedding::Space; }) {
    static_assert(std::is_same_v<typename Embedding::Space, typename B::Space>,
                  "attn: the encoder's table is not in the backend's memory; use attn::to");
  }
  detail::check_device_code<typename B::Space, detail::Role::Callable, Embedding, std::int64_t,
                            std::int64_t>();
  auto sum = cast<T>(backend, x);
  detail::for_each_row(
      backend, x.extent(0) * tokens, width,
      detail::AddEmbedding<Embedding, T, typename B::Space>{embedding, sum.view(), first_position});
  return sum;
}

}  // namespace attn
