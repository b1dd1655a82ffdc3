#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <utility>

#include "attn/core/transfer.hpp"
#include "attn/ops/attend.hpp"
#include "case.hpp"
#include "judge.hpp"
#include "operands.hpp"

// The work of one `attend_into`, with the caller's buffers and workspace.

namespace bench {

template <class T, class Space = attn::Host>
struct Operands {
  Size size;
  attn::Tensor<T, Space> q;
  attn::Tensor<T, Space> k = {};
  attn::Tensor<T, Space> own_values = {};
  attn::Tensor<T, Space> out = {};
  attn::Tensor<std::byte, Space> workspace = {};

  /// q, and an `out` of NaN, so that a row that is never written fails.
  static Operands without_keys(const Size& size) {
    Operands made{size, noise<T>(size.q_shape(), 1)};
    made.out = attn::Tensor<T>(size.out_shape());
    std::fill(made.out.begin(), made.out.end(), T(std::numeric_limits<float>::quiet_NaN()));
    return made;
  }

  static Operands with_keys(const Size& size) {
    Operands made = without_keys(size);
    made.k = noise<T>(size.k_shape(), 2);
    if (!size.values_in_keys) made.own_values = noise<T>(size.v_shape(), 3);
    return made;
  }

  attn::View<const T, Space> v() const {
    return size.values_in_keys ? k.view().slice(3, size.dim - size.value_dim, size.value_dim)
                               : own_values.view();
  }
};

/// The operands in the backend's memory, which on the host are the same ones.
template <class B, class T>
auto placed(const B& backend, const std::shared_ptr<Operands<T>>& host) {
  if constexpr (std::same_as<typename B::Space, attn::Host>) {
    return host;
  } else {
    Operands<T, typename B::Space> copy{host->size, attn::to(backend, host->q), attn::to(backend, host->k)};
    if (host->own_values.given()) copy.own_values = attn::to(backend, host->own_values);
    copy.out = attn::to(backend, host->out);
    return std::make_shared<decltype(copy)>(std::move(copy));
  }
}

/// Prepares attention over tensors of `T`.
template <class T = float, class B, class S>
std::function<Work()> attention(const B& backend, const S& spec, const Size& size, float key_gain = 1) {
  return [=] {
    const auto host = std::make_shared<Operands<T>>(Operands<T>::with_keys(size));
    for (T& x : host->k) x = T(key_gain * static_cast<float>(x));
    const auto data = placed(backend, host);
    Work work{.shape = size.text()};
    work.scratch_bytes = attn::workspace_bytes(backend, spec, data->q, data->k, data->v());
    data->workspace = attn::zeros<std::byte>(backend, {work.scratch_bytes});
    work.run = [backend, spec, data, v = data->v()] {
      attn::attend_into(backend, spec, data->q, data->k, v, {data->out}, {.workspace = data->workspace});
    };
    work.wait = [backend] { backend.synchronise(); };
    work.check = [backend, spec, size, host, data] {
      const Judge<T> judge(size, spec, host->q, host->k, host->v());
      judge.check(attn::to_host(backend, data->out));
      return judge.cost(static_cast<double>(size.dim + (size.values_in_keys ? 0 : size.value_dim)) *
                        sizeof(T));
    };
    return work;
  };
}

/// Attention over a cache on the host, which holds at most `size.keys` tokens a head.
template <class T, class B, class S, class Cache>
Work cache_attention(const B& backend, const S& spec, const Size& size, Cache filled) {
  const auto data = std::make_shared<Operands<T>>(Operands<T>::without_keys(size));
  const auto cache = std::make_shared<const Cache>(std::move(filled));
  Work work{.shape = size.text(), .cache_bytes = cache->bytes().total()};
  work.scratch_bytes = attn::workspace_bytes(backend, spec, data->q, *cache);
  data->workspace = attn::zeros<std::byte>(backend, {work.scratch_bytes});
  work.run = [backend, spec, data, cache] {
    attn::attend_into(backend, spec, data->q, *cache, {data->out}, {.workspace = data->workspace});
  };
  work.check = [spec, size, data, cache] {
    const Judge<T> judge(size, spec, data->q, *cache);
    judge.check(data->out);
    std::int64_t tokens = 0;
    for (std::int64_t head = 0; head < size.kv_heads; ++head) tokens += cache->count(0, head);
    return judge.cost(static_cast<double>(cache->bytes().payload) / static_cast<double>(tokens));
  };
  return work;
}

}  // namespace bench
