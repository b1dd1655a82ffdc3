#pragma once

#include <cstdint>

#include "attn/approx/recurrence/masks.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/source.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"

namespace attn::detail::linformer {

/// Writes a slab of rotated keys, or of values, as [tokens, batch * kv_heads * width]. Hidden ones are zeros.
template <bool Keys, class C, class R>
struct GatherSlab {
  C call;
  std::int64_t first;
  std::int64_t tokens;
  std::int64_t width;
  View<R, typename C::Space> slab;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Problem& p = call.problem;
    const Place at = place_of(row, p.kv_heads, tokens);
    const Head head{at.batch, at.head};
    const auto index = static_cast<std::int32_t>(first + at.token);
    R* const to = slab.at(at.token, (at.batch * p.kv_heads + at.head) * width);
    if (index >= call.source.count(head) ||
        !recurrence::standing_of(call.mask, at.batch, call.source.position(head, index)).is_real) {
      for (std::int64_t c = lane.first; c < width; c += lane.step) to[c] = 0;
      return;
    }
    const auto from = [&](int c) -> R {
      return Keys ? call.source.key(head, index, c) : call.source.value(head, index, c);
    };
    write_rotated(call.rotation, Keys && call.rotate_keys ? call.rotation.pairing() : Pairing{},
                  call.rotary_key(head, index), from, width, to, lane);
  }
};

/// `mixing` times each head's keys or values: [batch, kv_heads, mixtures, width]. Tokens go a slab at a time,
/// and the slabs are summed in fp32 or wider.
template <bool Keys, class B, class C, class W, class Space>
Tensor<typename C::Value, Space> project(const B& backend, const C& call, View<const W, Space> mixing) {
  constexpr std::int64_t kSlabTokens = 512;
  using R = Real<typename C::Value>;
  const Problem& p = call.problem;
  const std::int64_t width = Keys ? p.dim : p.value_dim;
  const std::int64_t channels = p.batch * p.kv_heads * width;
  auto sums = zeros<R>(backend, {channels, mixing.extent(0)});
  auto added = unfilled<R>(backend, sums.shape());
  // The product reads down the columns. Rows a power of two apart would crowd a few sets of a cache.
  auto slab = unfilled<R>(backend, {smaller(kSlabTokens, p.keys), (ceil_div(channels, 16) | 1) * 16});
  for (std::int64_t first = 0; first < p.keys; first += kSlabTokens) {
    const std::int64_t tokens = smaller(kSlabTokens, p.keys - first);
    for_each_row(backend, p.batch * p.kv_heads * tokens, width,
                 GatherSlab<Keys, C, R>{call, first, tokens, width, slab.view()});
    backend.matmul(read_only(slab).slice(0, 0, tokens).slice(1, 0, channels).transposed(0, 1),
                   mixing.slice(1, first, tokens), added.view());
    backend.for_each(sums.size(), 1, AddElement<R>{sums.data(), added.data()});
  }
  return cast<typename C::Value>(
      backend, sums.view().reshaped({p.batch, p.kv_heads, width, mixing.extent(0)}).transposed(2, 3));
}

}  // namespace attn::detail::linformer
