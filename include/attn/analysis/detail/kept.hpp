#pragma once

#include <cmath>
#include <cstdint>

#include "attn/analysis/detail/keys.hpp"
#include "attn/analysis/detail/run.hpp"
#include "attn/analysis/request.hpp"
#include "attn/core/sink.hpp"
#include "attn/core/transfer.hpp"
#include "attn/ops/checks.hpp"

namespace attn::detail::analysis {

/// One query's weight so far. Both parts are summed, since either may be too small to show in the other.
struct Parted {
  double kept = 0;
  double dropped = 0;
};

/// Parts each query's weight between the keys that it keeps and the others.
template <class R>
struct PartWeight {
  const std::int32_t* is_kept = nullptr;  ///< [batch, kv_heads, padded keys], unless there is a `top_k`
  std::int64_t top_k = 0;
  SinkLogits sinks = {};
  R* retained_mass = nullptr;
  R* kl_divergence = nullptr;

  /// `heap` holds the `top_k` largest weights so far, the least at its root.
  template <class Space>
  ATTN_HD ATTN_DETAIL_INLINE void take(const Run<R, Space>& run, R total, std::int64_t first_flag, R* heap,
                                       Parted& parted) const {
    if (top_k == 0) {
      const std::int32_t* const flags = is_kept + first_flag;
      parted.kept +=
          run.sum([&](std::int32_t i) { return math::select(flags[i] != 0, run.weights[i], R{}); });
      parted.dropped +=
          run.sum([&](std::int32_t i) { return math::select(flags[i] == 0, run.weights[i], R{}); });
    } else if (run.largest(R{}, [&](std::int32_t i) { return run.weights[i]; }) <= heap[0]) {
      parted.dropped += total;
    } else {
      const R floor = heap[0];
      parted.dropped +=
          run.sum([&](std::int32_t i) { return math::select(run.weights[i] <= floor, run.weights[i], R{}); });
      for (std::int32_t i = 0; i < run.keys; ++i) {
        if (run.weights[i] <= floor) continue;
        parted.dropped += smaller(run.weights[i], heap[0]);
        if (run.weights[i] > heap[0]) replace_root(heap, run.weights[i]);
      }
    }
  }

  ATTN_HD void replace_root(R* heap, R weight) const {
    std::int64_t at = 0;
    for (std::int64_t child = 1; child < top_k; child = 2 * at + 1) {
      child += static_cast<std::int64_t>(heap[smaller(child + 1, top_k - 1)] < heap[child]);
      if (heap[child] >= weight) break;
      heap[at] = heap[child];
      at = child;
    }
    heap[at] = weight;
  }

  /// Without the dropped keys, every other weight grows by one factor, whose logarithm is the divergence.
  ATTN_HD void finish(std::int64_t row, std::int32_t head, SplitLse<R> lse, R spoiled, const R* heap,
                      Parted parted) const {
    for (std::int64_t i = 0; i < top_k; ++i) parted.kept += heap[i];
    const double sink = sinks.logits == nullptr ? 0 : std::exp(sinks.logits[head] - lse.peak - lse.log_total);
    retained_mass[row] = static_cast<R>(parted.kept) + spoiled;
    const double divergence = parted.dropped == 0 ? 0 : std::log1p(parted.dropped / (parted.kept + sink));
    kl_divergence[row] = static_cast<R>(divergence) + spoiled;
  }
};

/// Throws unless `kept` names keys that exist, and flags them. On a device it waits.
template <class B, class Space>
Tensor<std::int32_t, Space> flags_of(const B& backend, const Problem& p, const Selection<Space>& kept,
                                     const KeyTables<Space>& keys) {
  const std::int64_t most = kept.indices.extent(2);
  check_shape("measure", "kept->indices", kept.indices.shape(), {p.batch, p.kv_heads, most});
  check_shape("measure", "kept->counts", kept.counts.shape(), {p.batch, p.kv_heads});
  const auto indices = to_host(backend, kept.indices);
  const auto held = to_host(backend, keys.counts);
  Tensor<std::int32_t> flags(keys.positions.shape());
  for (std::int64_t head = 0; head < held.size(); ++head) {
    const std::int32_t count = kept.counts.data()[head];
    if (count < 0 || count > most) {
      fail<ArgumentError>("measure: kept->counts holds ", count, "; expected 0 to the ", most,
                          " indices of a head");
    }
    for (std::int32_t place = 0; place < count; ++place) {
      const std::int32_t key = indices.data()[head * most + place];
      if (key < 0 || key >= held.data()[head]) {
        fail<ArgumentError>("measure: kept->indices holds ", key, "; expected one of the head's ",
                            held.data()[head], " keys, from 0");
      }
      flags.data()[head * flags.extent(2) + key] = 1;
    }
  }
  return to(backend, flags);
}

/// Retained mass and KL divergence.
template <class R, class Space>
class Kept {
 public:
  template <class B>
  Kept(const B& backend, const Problem& p, const attn::analysis::Request<Space>& request,
       const KeyTables<Space>& keys) {
    if (request.kept != nullptr && request.top_k)
      fail<ArgumentError>("measure: both kept and top_k were given; expected one of them");
    if (request.top_k && *request.top_k < 1)
      fail<ArgumentError>("measure: top_k is ", *request.top_k, "; expected 1 or more");
    if (request.kept != nullptr) flags_ = flags_of(backend, p, *request.kept, keys);
    if (request.top_k) top_k_ = smaller(*request.top_k, p.keys + 1);
  }

  template <class B>
  PartWeight<R> gauge(const B& backend, SinkLogits sinks, attn::analysis::Measures<R, Space>& to) const {
    if (!flags_.given() && top_k_ == 0) return {};
    to.retained_mass = unfilled<R>(backend, to.entropy.shape());
    to.kl_divergence = unfilled<R>(backend, to.entropy.shape());
    return {flags_.data(), top_k_, sinks, to.retained_mass.data(), to.kl_divergence.data()};
  }

 private:
  Tensor<std::int32_t, Space> flags_;
  std::int64_t top_k_ = 0;
};

}  // namespace attn::detail::analysis
