#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "attn/core/device_check.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/checks.hpp"

namespace attn {

namespace detail {

template <class Embedding, class T, class Space>
struct AddEmbedding {
  Embedding embedding;
  View<T, Space> x;
  Positions<Space> positions;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, 1, x.extent(1));
    const std::int64_t position = positions(at.batch, 0, at.token);
    T* const out = x.at(at.batch, at.token);
    for (std::int64_t channel = lane.first; channel < x.extent(2); channel += lane.step) {
      out[channel] = convert<T>(convert<Real<T>>(out[channel]) + embedding(position, channel));
    }
  }
};

inline void check_embeddings(const Shape& x) {
  if (x.rank() != 3) fail<ShapeError>("add_positions: x is ", x, "; expected [batch, tokens, width]");
}

/// `end` is one past the largest position.
template <class B, class Encoder, class T, class Space>
Tensor<T, Space> add_positions_at(const B& backend, const Encoder& encoder, View<const T, Space> x,
                                  Positions<Space> positions, std::int64_t end) {
  auto embedding = encoder.embedding(end, x.extent(2));
  using Embedding = decltype(embedding);
  if constexpr (requires { typename Embedding::Space; }) {
    static_assert(std::is_same_v<typename Embedding::Space, typename B::Space>,
                  "attn: the encoder's table is not in the backend's memory; use attn::to");
  }
  check_device_code<Space, Role::Callable, Embedding, std::int64_t, std::int64_t>();
  const auto add_to = [&](Tensor<T, Space> sum) {
    for_each_row(backend, x.extent(0) * x.extent(1), x.extent(2),
                 AddEmbedding<Embedding, T, Space>{embedding, sum.view(), positions});
    return sum;
  };
  if constexpr (requires { encoder.combine(backend, x, x); }) {
    const auto vectors = add_to(zeros<T>(backend, x.shape()));
    return encoder.combine(backend, x, vectors.view());
  } else {
    return add_to(cast<T>(backend, x));
  }
}

}  // namespace detail

/// Embeddings, [batch, tokens, width], plus an additive encoder's vectors for `first_position` and onwards.
///
/// An encoder's `embedding(end, width)` checks that it serves positions below `end`, and returns a small
/// function of (position, channel). One with `combine(backend, x, vectors)` uses that in place of the sum.
template <Backend B, class Encoder, TensorLike X>
auto add_positions(const B& backend, const Encoder& encoder, const X& x, std::int64_t first_position = 0) {
  detail::check_embeddings(x.shape());
  const std::int32_t first =
      detail::checked_start("add_positions", "first_position", first_position, x.extent(1));
  return detail::add_positions_at(backend, encoder, detail::read_only(x), {.first = first},
                                  first + x.extent(1));
}

/// The same with each token's position: [tokens] or [batch, tokens]. On a device it waits, to check them.
template <Backend B, class Encoder, TensorLike X>
auto add_positions(const B& backend, const Encoder& encoder, const X& x,
                   std::type_identity_t<View<const std::int32_t, typename B::Space>> positions) {
  detail::check_embeddings(x.shape());
  const Shape rows{x.extent(0), 1, x.extent(1)};
  const auto table = detail::checked_positions("add_positions", "positions", positions, rows);
  if (!table.given()) return attn::add_positions(backend, encoder, x);
  const auto on_host = to_host(backend, positions);
  detail::checked_positions("add_positions", "positions", on_host.view(), rows);
  const std::int64_t end = on_host.size() == 0 ? 0 : *std::max_element(on_host.begin(), on_host.end()) + 1;
  return detail::add_positions_at(backend, encoder, detail::read_only(x), {.table = table}, end);
}

}  // namespace attn
