#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/math.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail {

/// Elements that one call updates: on the host a fixed number, which -O2 vectorises.
template <class Space>
inline constexpr std::int64_t kUpdateRun = std::same_as<Space, Host> ? 64 : 1;

template <class Update, class T, std::int64_t Run>
struct UpdateRun {
  T* to;
  const T* from;
  std::int64_t count;

  ATTN_HD void operator()(std::int64_t run) const {
    const std::int64_t first = run * Run;
    if constexpr (Run == 1) {
      to[first] = updated(to[first], from[first]);
    } else if (first + Run <= count) {
      whole(to + first, from + first);
    } else {
      // The last few go through the same instructions, or an element's bits could depend on its place.
      T padded_to[Run] = {};
      T padded_from[Run] = {};
      for (std::int64_t i = first; i < count; ++i) {
        padded_to[i - first] = to[i];
        padded_from[i - first] = from[i];
      }
      whole(padded_to, padded_from);
      for (std::int64_t i = first; i < count; ++i) to[i] = padded_to[i - first];
    }
  }

  [[gnu::noinline]] ATTN_HD static void whole(T* changed, const T* other) {
    ATTN_DETAIL_INDEPENDENT
    for (std::int64_t i = 0; i < Run; ++i) changed[i] = updated(changed[i], other[i]);
  }

  ATTN_HD ATTN_DETAIL_INLINE static T updated(T changed, T other) {
    return convert<T>(Update{}(convert<Real<T>>(changed), convert<Real<T>>(other)));
  }
};

/// Sets `to[i] = Update{}(to[i], from[i])` for each element of `from`, which is `to` or lies apart from it.
template <class Update, class B, class T, class Space>
void update_each(const B& backend, T* to, const Tensor<T, Space>& from) {
  backend.for_each(ceil_div(from.size(), kUpdateRun<Space>), kUpdateRun<Space>,
                   UpdateRun<Update, T, kUpdateRun<Space>>{to, from.data(), from.size()});
}

struct AddResidual {
  template <class R>
  ATTN_HD ATTN_DETAIL_INLINE R operator()(R stream, R added) const {
    return stream + added;
  }
};

template <class R>
ATTN_HD ATTN_DETAIL_INLINE R silu(R x) {
  return x / (1 + math::exp(-x));
}

struct SiluGate {
  template <class R>
  ATTN_HD ATTN_DETAIL_INLINE R operator()(R gate, R gated) const {
    return silu(gate) * gated;
  }
};

}  // namespace attn::detail
