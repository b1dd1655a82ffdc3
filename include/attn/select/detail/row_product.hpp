#pragma once

#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"

namespace attn::detail {

/// `stride` is that of `y`. It keeps several sums, since one would wait for itself.
template <class X, class Y>
ATTN_HD ATTN_DETAIL_INLINE Real<X> row_product(const X* x, const Y* y, std::int64_t size,
                                               std::int64_t stride = 1) {
  constexpr int kSums = 8;
  Real<X> sums[kSums] = {};
  std::int64_t c = 0;
  for (; stride == 1 && c + kSums <= size; c += kSums) {
    for (int i = 0; i < kSums; ++i) sums[i] += convert<Real<X>>(x[c + i]) * convert<Real<X>>(y[c + i]);
  }
  Real<X> sum = 0;
  for (; c < size; ++c) sum += convert<Real<X>>(x[c]) * convert<Real<X>>(y[c * stride]);
  for (const Real<X> part : sums) sum += part;
  return sum;
}

}  // namespace attn::detail
