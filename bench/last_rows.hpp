#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/core/tensor.hpp"

namespace bench {

/// Holds the last row of each head of `out` to `expected`, which has just that query.
inline void check_last_rows(const attn::Tensor<float>& out, const attn::Tensor<float>& expected) {
  constexpr double kAllowed = 2e-5;
  const std::int64_t dim = out.extent(3);
  double error = 0;
  double norm = 0;
  for (std::int64_t i = 0; i < expected.size(); ++i) {
    error += std::pow(out(0, i / dim, out.extent(2) - 1, i % dim) - expected.data()[i], 2);
    norm += std::pow(expected.data()[i], 2);
  }
  if (error <= kAllowed * kAllowed * norm) return;
  attn::detail::fail<attn::Error>("the last rows are off by ", std::sqrt(error / norm),
                                  " of their norm; expected at most ", kAllowed);
}

}  // namespace bench
