#pragma once

#include <cmath>
#include <cstdint>
#include <random>

#include "attn/attn.hpp"

template <class T>
attn::Tensor<T> noise(const attn::Shape& shape, std::uint32_t seed) {
  std::minstd_rand random(seed);
  std::uniform_real_distribution<float> unit_variance(-1.732F, 1.732F);
  attn::Tensor<T> tensor(shape);
  for (T& x : tensor) x = T(unit_variance(random));
  return tensor;
}

inline auto causal() { return attn::spec().mask(attn::mask::Causal{}); }

/// Compares each head's last query with the reference. `keys` is k and v, or a cache.
template <class S, class T, class... Keys>
bool attends_right(const S& spec, const attn::Tensor<T>& q, const Keys&... keys) {
  const std::int64_t last = q.extent(2) - 1;
  const auto out = attn::attend(attn::Cpu{}, spec, q, keys...).out;
  const auto exact = attn::attend(attn::Reference{}, spec, q.view().slice(2, last, 1), keys...).out;
  double error = 0;
  double size = 0;
  for (std::int64_t head = 0; head < out.extent(1); ++head) {
    for (std::int64_t c = 0; c < out.extent(3); ++c) {
      const double expected = static_cast<float>(exact(0, head, 0, c));
      error += std::pow(static_cast<float>(out(0, head, last, c)) - expected, 2);
      size += expected * expected;
    }
  }
  return std::sqrt(error / size) <= (sizeof(T) == 4 ? 2e-6 : 0x1p-8);
}

inline constexpr const char* kWrongResult = "the result differs from the reference";
