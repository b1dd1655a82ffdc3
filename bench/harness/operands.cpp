#include "operands.hpp"

#include <algorithm>
#include <cstdint>
#include <string>

#include "attn/core/error.hpp"
#include "attn/core/random.hpp"
#include "attn/cpu/cpu.hpp"

namespace bench {

template <class T>
attn::Tensor<T> noise(const attn::Shape& shape, int seed) {
  // A run fills several GB. Drawing each number would take longer than the timing, so each stretch is a copy
  // from a random place in a pool.
  constexpr std::int64_t kPool = 1 << 18;
  constexpr std::int64_t kStretch = 1000;
  attn::Tensor<T> tensor(shape, attn::detail::Uninitialised{});
  attn::Tensor<T> pool({std::min(kPool, tensor.size()) + kStretch});
  for (std::int64_t i = 0; i < pool.size(); ++i)
    pool(i) = T(3.464F * (attn::detail::uniform(seed, i) - 0.5F));
  attn::Cpu{}.for_each(attn::detail::ceil_div(tensor.size(), kStretch), kStretch, [&](std::int64_t i) {
    const auto places = static_cast<std::uint64_t>(pool.size() - kStretch);
    std::copy_n(pool.data() + attn::detail::hash(seed, i, 1) % places,
                std::min(kStretch, tensor.size() - i * kStretch), tensor.data() + i * kStretch);
  });
  return tensor;
}

template attn::Tensor<float> noise(const attn::Shape&, int);
template attn::Tensor<attn::bf16> noise(const attn::Shape&, int);
template attn::Tensor<attn::f16> noise(const attn::Shape&, int);

std::string Size::text() const {
  using attn::detail::join;
  return join(heads, "/", kv_heads, " ", queries, "x", keys, " d", dim) +
         (value_dim == dim ? "" : join("/", value_dim));
}

}  // namespace bench
