#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "attn/core/call.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/select/budget.hpp"

namespace attn {

namespace detail {

/// An integer that sorts as the float does; both zeros give the same.
ATTN_HD inline std::uint32_t sort_key(float score) {
  const auto bits = std::bit_cast<std::uint32_t>(score == 0 ? 0.0F : score);
  return (bits >> 31U) != 0 ? ~bits : bits | 0x80000000U;
}

/// The least sort key that is kept, and how many of the oldest scores equal to it are not.
struct Cut {
  std::uint32_t key = 0;
  std::int64_t dropped_ties = 0;
};

/// Finds the cut that drops `dropped` of `count` scores, a byte at a time: linear, and without memory of its
/// own.
ATTN_HD inline Cut find_cut(const float* scores, std::int64_t stride, std::int64_t count,
                            std::int64_t dropped) {
  Cut cut{0, dropped};
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::int32_t histogram[256] = {};
    for (std::int64_t i = 0; i < count; ++i) {
      const std::uint32_t key = sort_key(scores[i * stride]);
      if ((key ^ cut.key) >> shift <= 0xFFU) ++histogram[(key >> shift) & 0xFFU];
    }
    std::uint32_t digit = 0;
    for (; digit < 255 && histogram[digit] <= cut.dropped_ties; ++digit) cut.dropped_ties -= histogram[digit];
    cut.key |= digit << shift;
  }
  return cut;
}

}  // namespace detail

namespace select {

/// For scores [batch, kv_heads, tokens], the indices of each head's `budget` survivors, in time order: the
/// protected tokens and the best of the others. Ties keep the more recent token; a NaN is an error.
template <Backend B>
auto top_k(const B& backend, std::type_identity_t<View<const float, typename B::Space>> scores,
           std::int64_t budget, Protected safe = {}) {
  if (scores.rank() != 3) {
    detail::fail<ShapeError>("top_k: scores is ", scores.shape(), "; expected [batch, kv_heads, tokens]");
  }
  const std::int64_t heads = scores.extent(1);
  const std::int64_t held = scores.extent(2);
  const std::int64_t kept = std::min(Count{budget}.tokens(held), held);
  detail::check_budget("top_k", held, kept, safe);
  const std::int64_t begin = std::min(safe.first, held);
  const std::int64_t end = std::max(begin, held - safe.last);

  Tensor<std::int32_t, typename B::Space> indices({scores.extent(0), heads, kept});
  Tensor<std::int32_t, typename B::Space> nan_after({scores.extent(0) * heads});
  const auto choose = [=, all = indices.data(), bad = nan_after.data()] ATTN_HD(std::int64_t head) {
    const float* const row = scores.at(head / heads, head % heads);
    const std::int64_t stride = scores.stride(2);
    detail::Cut cut = detail::find_cut(row + begin * stride, stride, end - begin, held - kept);
    std::int32_t* out = all + head * kept;
    for (std::int32_t i = 0; i < held; ++i) {
      if (std::isnan(row[i * stride])) {
        bad[head] = i + 1;
        return;
      }
      const std::uint32_t key = detail::sort_key(row[i * stride]);
      if (i < begin || i >= end || key > cut.key || (key == cut.key && cut.dropped_ties-- <= 0)) *out++ = i;
    }
  };
  backend.for_each(nan_after.size(), 5 * held, choose);

  const auto found = to_host(nan_after);
  for (std::int64_t head = 0; head < found.size(); ++head) {
    if (found(head) == 0) continue;
    detail::fail<ArgumentError>("top_k: token ", found(head) - 1, " of KV head ", head % heads,
                                " in sequence ", head / heads,
                                " has the score NaN; expected a number. A scorer reads NaN where it "
                                "uses something that its needs() does not ask for");
  }
  return indices;
}

}  // namespace select
}  // namespace attn
