#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/merge.hpp"

namespace attn::detail::sharded {

struct ClearLse {
  double* lse;

  ATTN_HD void operator()(std::int64_t i) const { lse[i] = -kInfinity<double>; }
};

/// What the sum so far and a new part each weigh in their join.
struct Shares {
  double old;
  double fresh;
};

/// Joins one row's log-sum-exps. The rows of a part are some `queries` of each head's `all_queries`.
template <class R>
struct JoinLse {
  double* lse;
  const R* part_lse;
  Shares* shares;
  std::int64_t queries;
  std::int64_t all_queries;

  ATTN_HD void operator()(std::int64_t row) const {
    double& old = lse[row / queries * all_queries + row % queries];
    const double fresh = part_lse[row];
    shares[row] = {1, 0};
    if (fresh == -kInfinity<double>) return;
    const double lesser = std::exp(-std::fabs(old - fresh));
    const double top = 1 / (1 + lesser);
    shares[row] = old > fresh ? Shares{top, lesser * top} : Shares{lesser * top, top};
    old = (old > fresh ? old : fresh) + std::log1p(lesser);
  }
};

template <class R>
struct JoinOut {
  R* out;
  const R* part_out;
  const Shares* shares;
  std::int64_t queries;
  std::int64_t all_queries;
  std::int64_t dim;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    const Shares share = shares[row];
    if (share.fresh == 0) return;
    R* const sum = out + (row / queries * all_queries + row % queries) * dim;
    const R* const part = part_out + row * dim;
    const auto join = [&](std::int64_t i) {
      sum[i] = static_cast<R>(share.old * sum[i] + share.fresh * part[i]);
    };
    constexpr int kRun = 16;  // a fixed count, which -O2 vectorises
    std::int64_t first = lane.first;
    for (; lane.step == 1 && first + kRun <= dim; first += kRun) {
      ATTN_DETAIL_INDEPENDENT
      for (int i = 0; i < kRun; ++i) join(first + i);
    }
    for (; first < dim; first += lane.step) join(first);
  }
};

/// A rank's queries' attention over the keys so far. Unlike `merge`, it takes a run of the queries at a time,
/// and keeps the log-sum-exp in double: a float's rounding would add up over a ring's hundreds of parts.
template <class B, class T, class Space = typename B::Space>
class RunningSums {
  using R = Real<T>;

 public:
  RunningSums(const B& backend, const Problem& own, std::int64_t most_queries)
      : backend_(backend),
        out_(zeros<R>(backend, {own.batch, own.heads, own.queries, own.value_dim})),
        lse_(unfilled<double>(backend, {own.batch, own.heads, own.queries})),
        part_out_(unfilled<R>(backend, {own.batch, own.heads, most_queries, own.value_dim})),
        part_lse_(unfilled<R>(backend, {own.batch, own.heads, most_queries})),
        shares_(unfilled<Shares>(backend, part_lse_.shape())) {
    backend.for_each(lse_.size(), 1, ClearLse{lse_.data()});
  }

  /// Runs a call for the queries from `first`, and joins its result.
  template <class C>
  void add(const C& call, std::int64_t first) {
    const Problem& p = call.problem;
    const std::int64_t rows = p.batch * p.heads * p.queries;
    if (rows == 0 || p.keys == 0) return;
    backend_.attend(call, View<R, Space>(part_out_.data(), {p.batch, p.heads, p.queries, p.value_dim}),
                    View<R, Space>(part_lse_.data(), {p.batch, p.heads, p.queries}), Workspace<Space>{});
    constexpr std::int64_t kCostOfLogarithms = 64;
    backend_.for_each(
        rows, kCostOfLogarithms,
        JoinLse<R>{lse_.data() + first, part_lse_.data(), shares_.data(), p.queries, lse_.extent(2)});
    for_each_row(backend_, rows, p.value_dim,
                 JoinOut<R>{out_.data() + first * p.value_dim, part_out_.data(), shares_.data(), p.queries,
                            lse_.extent(2), p.value_dim});
  }

  /// Adds the sinks, and rounds. Where the sums have the result's type, they become it.
  Result<T, Space> finish(SinkLogits sinks) {
    const View<const R, Space> sums = out_;
    const auto lse = cast<R>(backend_, lse_);
    Result<T, Space> result{{}, unfilled<R>(backend_, lse.shape())};
    if constexpr (std::same_as<T, R>) {
      result.out = std::move(out_);
    } else {
      result.out = unfilled<T>(backend_, sums.shape());
    }
    for_each_row(backend_, lse.size(), sums.extent(3),
                 FinishRow<T, Space>{sums, lse.data(), sinks, result.out.data(), result.lse.data()});
    return result;
  }

 private:
  const B& backend_;
  Tensor<R, Space> out_;
  Tensor<double, Space> lse_;
  Tensor<R, Space> part_out_;
  Tensor<R, Space> part_lse_;
  Tensor<Shares, Space> shares_;
};

}  // namespace attn::detail::sharded
