#pragma once

#include <doctest/doctest.h>

#include <cstdint>

#include "attn/library.hpp"
#include "support/tensors.hpp"

// Offsets beyond 2^31 and 2^32 elements, through strides over memory whose untouched pages do not exist.

namespace far_offsets {

inline constexpr std::int64_t kReach = std::int64_t{1} << 32;
inline constexpr std::int64_t kRoom = 1 << 20;  ///< for each tensor, before its far axis is stretched

/// The elements that `check` needs to be mapped.
inline constexpr std::int64_t kElements = kReach + kReach / 2;

/// The `nth` tensor in the memory. Its last entries along `axis` lie more than 2^32 elements from its first.
template <class T, class Space>
attn::View<T, Space> stretched(T* memory, int nth, const attn::Shape& shape, int axis) {
  attn::Shape strides = attn::detail::row_major_strides(shape);
  if (shape[axis] > 1) strides[axis] += attn::detail::round_up(kReach / (shape[axis] - 1) + 1, 8 * kRoom);
  return {memory + nth * kRoom, shape, strides};
}

/// With each axis far in turn, every result has the bits that it has in packed memory.
template <class B, class T>
void check(const B& backend, T* memory, std::int64_t queries) {
  using Space = typename B::Space;
  const auto spec = attn::spec().mask(attn::mask::Causal{});
  const auto q = attn::to(backend, noise<T>({2, 4, queries, 16}, 1));
  const auto k = attn::to(backend, noise<T>({2, 2, 100, 16}, 2));
  const auto v = attn::to(backend, noise<T>({2, 2, 100, 16}, 3));
  const auto expected = attn::attend(backend, spec, q, k, v);
  const auto mass = attn::key_mass(backend, spec, q, k, expected.lse);
  for (int axis = 0; axis < 4; ++axis) {
    CAPTURE(queries);
    CAPTURE(axis);
    const auto far = [&](int nth, const attn::Tensor<T, Space>& packed) {
      const auto view = stretched<T, Space>(memory, nth, packed.shape(), axis);
      attn::detail::copy(backend, packed.view(), view);
      return view;
    };
    const auto far_q = far(0, q);
    const auto far_k = far(1, k);
    const auto far_v = far(2, v);
    const auto far_out = far(3, attn::zeros<T>(backend, q.shape()));
    attn::attend_into(backend, spec, far_q, far_k, far_v, {far_out});
    CHECK(same_bits(attn::to_host(backend, far_out), expected.out));
    CHECK(same_bits(attn::key_mass(backend, spec, far_q, far_k, expected.lse), mass));

    // Reading and writing could err alike, so the last element is also found by hand.
    backend.synchronise();
    std::int64_t last = 3 * kRoom;
    for (int each = 0; each < 4; ++each) last += (far_out.extent(each) - 1) * far_out.stride(each);
    CHECK(last > kReach);
    REQUIRE(last < kElements);
    CHECK(static_cast<float>(memory[last]) == static_cast<float>(elements(expected.out).back()));
  }
}

}  // namespace far_offsets
