#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/rotation.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/sink.hpp"
#include "attn/core/view.hpp"

// What a backend's `backward` is given, and the steps that the fast ones share.

namespace attn::detail {

/// All views are checked and may have any strides. A backend writes the whole of each gradient that is given:
/// zeros for queries that see no key, for keys that no query sees, and for slots beyond a head's count.
template <class T, class Space>
struct GradientJob {
  View<const T, Space> out;
  View<const Real<T>, Space> lse;
  View<const T, Space> grad_out;
  View<const Real<T>, Space> grad_lse;  ///< absent for zeros

  View<T, Space> grad_q;
  View<T, Space> grad_k;
  View<T, Space> grad_v;
  View<Real<T>, Space> grad_bias;        ///< from `with_four_axes`; or absent
  View<double, Space> grad_by_distance;  ///< contiguous, as `T5View::by_distance`; or absent
  View<Real<T>, Space> grad_sinks;       ///< [heads]; or absent
};

/// A table that broadcasts as in NumPy, with a stride of 0 along each axis of extent 1.
template <class T, class Space>
View<T, Space> with_four_axes(const View<T, Space>& view) {
  if (!view.given()) return view;
  Shape shape{1, 1, 1, 1};
  Shape strides{0, 0, 0, 0};
  for (int axis = 0; axis < view.rank(); ++axis) {
    shape[axis + 4 - view.rank()] = view.extent(axis);
    if (view.extent(axis) > 1) strides[axis + 4 - view.rank()] = view.stride(axis);
  }
  return {view.data(), shape, strides};
}

/// From this size on, a float `lse` has lost the row's sum: under a bias of -1e9 on every key, each would
/// weigh 1. Fast backends find the peak and the sum of such a row again, from their own logits.
inline constexpr float kCoarseLse = 0x1p16F;

/// Takes a gradient back through a bound rotation.
template <class R>
struct Transposed {
  R rotation;

  ATTN_HD Pairing pairing() const { return rotation.pairing(); }
  ATTN_HD double angle(std::int32_t pair, RotarySite site) const { return -angle_of(rotation, pair, site); }
  ATTN_HD double attention_factor() const { return attention_factor_of(rotation); }
};

template <class T, class Space>
struct WriteDelta {
  GradientJob<T, Space> job;
  float* deltas;

  ATTN_HD void operator()(std::int64_t row) const {
    const Place at = place_of(row, job.lse.extent(1), job.lse.extent(2));
    const T* const out = job.out.at(at.batch, at.head, at.token);
    const T* const grad = job.grad_out.at(at.batch, at.head, at.token);
    const auto term = [&](std::int64_t c) {
      return convert<double>(out[c * job.out.stride(3)]) * convert<double>(grad[c * job.grad_out.stride(3)]);
    };
    double sum = job.grad_lse.given() ? -*job.grad_lse.at(at.batch, at.head, at.token) : 0;
    std::int64_t c = 0;
    // Fours keep the chain of additions short.
    for (; c + 4 <= job.out.extent(3); c += 4) sum += (term(c) + term(c + 1)) + (term(c + 2) + term(c + 3));
    for (; c < job.out.extent(3); ++c) sum += term(c);
    deltas[row] = *job.lse.at(at.batch, at.head, at.token) == -kInfinity<float> ? 0 : static_cast<float>(sum);
  }
};

/// A sink's gradient is summed in this many shares, and then over them.
inline constexpr int kSinkShares = 256;

template <class Space>
struct SumSinkShare {
  SinkLogits sinks;
  View<const float, Space> lse;
  View<const float, Space> deltas;
  double* shares;

  ATTN_HD void operator()(std::int64_t i) const {
    const std::int64_t head = i / kSinkShares;
    const std::int64_t queries = lse.extent(2);
    double sum = 0;
    for (std::int64_t row = i % kSinkShares; row < lse.extent(0) * queries; row += kSinkShares) {
      const double shift = *lse.at(row / queries, head, row % queries);
      if (shift == -kInfinity<double>) continue;
      const double gap = static_cast<float>(sinks.logits[head]) - shift;
      sum -= std::exp(gap > 0 ? 0 : gap) * *deltas.at(row / queries, head, row % queries);
    }
    shares[i] = sum;
  }
};

template <class Space>
struct JoinSinkShares {
  const double* shares;
  View<float, Space> grad_sinks;

  ATTN_HD void operator()(std::int64_t head) const {
    double sum = 0;
    for (int share = 0; share < kSinkShares; ++share) sum += shares[head * kSinkShares + share];
    *grad_sinks.at(head) = static_cast<float>(sum);
  }
};

/// Each query's delta, grad_out . out - grad_lse. A logit's gradient is its weight times (the weight's
/// gradient - delta).
template <class Space>
class Deltas {
 public:
  Deltas(const Problem& p, Arena& arena)
      : deltas_(arena.take<float>(p.batch * p.heads * p.queries), {p.batch, p.heads, p.queries}),
        shares_(arena.take<double>(p.heads * kSinkShares)) {}

  /// Writes them, and the sinks' gradient, which needs nothing else.
  template <class B, class T>
  View<const float, Space> fill(const B& backend, SinkLogits sinks, const GradientJob<T, Space>& job) const {
    backend.for_each(deltas_.size(), job.out.extent(3), WriteDelta<T, Space>{job, deltas_.data()});
    sum_sinks(backend, sinks, job);
    return deltas_;
  }

  /// For a backend that writes them itself, and then calls `sum_sinks`.
  View<float, Space> room() const { return deltas_; }

  template <class B, class T>
  void sum_sinks(const B& backend, SinkLogits sinks, const GradientJob<T, Space>& job) const {
    if (!job.grad_sinks.given()) return;
    const std::int64_t heads = deltas_.extent(1);
    backend.for_each(heads * kSinkShares, deltas_.size() / heads / 16,
                     SumSinkShare<Space>{sinks, job.lse, deltas_, shares_});
    backend.for_each(heads, kSinkShares, JoinSinkShares<Space>{shares_, job.grad_sinks});
  }

 private:
  View<float, Space> deltas_;
  double* shares_;
};

}  // namespace attn::detail
