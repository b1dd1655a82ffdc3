#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/view.hpp"

namespace attn::detail {

template <class T, class Space>
struct HeadProduct {
  View<const T, Space> x;
  View<const T, Space> w;
  View<T, Space> y;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, y.extent(1), y.extent(2));
    const T* const row = x.at(at.batch, at.head);
    const T* const weights = w.at(at.batch, at.token);
    Real<T> sum = 0;
    for (std::int64_t c = 0; c < x.extent(2); ++c)
      sum += convert<Real<T>>(row[c]) * convert<Real<T>>(weights[c]);
    *y.at(at.batch, at.head, at.token) = convert<T>(sum);
  }
};

/// y[h] = x[h] w[h]^T, for x [heads, rows, inputs] and w [heads, outputs, inputs], both with contiguous rows.
template <class B, class T, class Space>
void multiply_heads(const B& backend, View<const T, Space> x, View<const T, Space> w, View<T, Space> y) {
  if (y.size() == 0) return;
  if constexpr (!std::same_as<Space, Host>) {
    // A decoded token's products are too small to be worth a launch for each head.
    constexpr std::int64_t kFewRows = 16;
    if (y.extent(1) <= kFewRows)
      return backend.for_each(y.size(), x.extent(2), HeadProduct<T, Space>{x, w, y});
  }
  for (std::int64_t head = 0; head < y.extent(0); ++head) {
    const auto matrix = [head]<class E>(View<E, Space> all) {
      return View<E, Space>(all.at(head), {all.extent(1), all.extent(2)}, {all.stride(1), all.stride(2)});
    };
    backend.matmul(matrix(x), matrix(w), matrix(y));
  }
}

}  // namespace attn::detail
