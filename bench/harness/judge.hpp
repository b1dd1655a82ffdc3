#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "attn/core/error.hpp"
#include "attn/core/random.hpp"
#include "attn/ops/attend.hpp"
#include "attn/reference/reference.hpp"
#include "attn/testing/accuracy.hpp"
#include "case.hpp"
#include "operands.hpp"

namespace bench {

/// A last mask for the reference. It is asked about the sites that the case's masks keep, so it can count
/// them. It keeps only a sample of the rows, which leaves the reference little to compute, while every
/// policy sees the heads and indices of the real call.
struct Probe {
  const bool* is_sampled;  ///< [heads, queries]
  std::int64_t* readers;   ///< [kv_heads, keys]
  std::int64_t queries;
  std::int64_t keys;

  ATTN_HD bool operator()(attn::Site s) const {
    ++readers[s.kv_head * keys + s.k_index];
    return is_sampled[s.head * queries + s.q_index];
  }
};

/// The reference's answer for some of a call's rows, and the call's cost.
template <class T>
class Judge {
 public:
  /// `keys` is k and v, or a cache.
  template <class S, class... Keys>
  Judge(const Size& size, const S& spec, const attn::Tensor<T>& q, const Keys&... keys)
      : size_(size), is_sampled_(sample(size)), readers_({size.kv_heads, size.keys}) {
    const Probe probe{is_sampled_.data(), readers_.data(), size.queries, size.keys};
    expected_ = attn::attend(attn::Reference{}, spec.mask(probe), q, keys...).out;
  }

  /// Holds each sampled row to the relative L2 error of docs/numerics.md. NaN fails.
  void check(const attn::Tensor<T>& out) const {
    namespace checking = attn::detail::checking;
    const double largest_logit = std::sqrt(3 * static_cast<double>(size_.dim));  // for `noise`
    const double allowed = checking::kRoundoff<T> + checking::kEpsilon * (8 + largest_logit);
    for (std::int64_t row = 0; row < is_sampled_.size(); ++row) {
      if (!is_sampled_.data()[row]) continue;
      double error = 0;
      double norm = 0;
      for (std::int64_t i = row * size_.value_dim; i < (row + 1) * size_.value_dim; ++i) {
        const double expected = static_cast<float>(expected_.data()[i]);
        error += std::pow(static_cast<float>(out.data()[i]) - expected, 2);
        norm += expected * expected;
      }
      if (error <= allowed * allowed * norm) continue;
      attn::detail::fail<attn::Error>("head ", row / size_.queries, ", query ", row % size_.queries,
                                      " differs from the reference by ", std::sqrt(error / norm),
                                      " of its norm; expected at most ", allowed);
    }
  }

  /// Both products over the visible pairs. The queries, the results and each visible token move once.
  Cost cost(double bytes_per_token) const {
    const auto pairs = std::accumulate(readers_.begin(), readers_.end(), std::int64_t{0});
    const auto tokens = readers_.size() - std::count(readers_.begin(), readers_.end(), 0);
    const auto width = static_cast<double>(size_.dim + size_.value_dim);
    return {2 * static_cast<double>(pairs) * width,
            static_cast<double>(tokens) * bytes_per_token +
                static_cast<double>(size_.heads * size_.queries) * width * sizeof(T)};
  }

 private:
  /// The first row, the last, and others at random. The reference spends about 20 ms on them.
  static attn::Tensor<bool> sample(const Size& size) {
    attn::Tensor<bool> rows({size.heads, size.queries});
    const std::int64_t count = std::clamp<std::int64_t>((1 << 24) / (size.keys * size.dim), 4, 64);
    for (std::int64_t i = 0; i < count; ++i) {
      rows.data()[attn::detail::hash(i) % static_cast<std::uint64_t>(rows.size())] = true;
    }
    rows(0, 0) = rows(size.heads - 1, size.queries - 1) = true;
    return rows;
  }

  Size size_;
  attn::Tensor<bool> is_sampled_;
  attn::Tensor<std::int64_t> readers_;
  attn::Tensor<T> expected_;
};

}  // namespace bench
