#pragma once

#include <cstddef>
#include <cstdint>

#include "attn/analysis/detail/distances.hpp"
#include "attn/analysis/detail/heat.hpp"
#include "attn/analysis/detail/kept.hpp"
#include "attn/analysis/detail/run.hpp"
#include "attn/analysis/detail/sparsity.hpp"

namespace attn::detail::analysis {

/// The fold behind `measure`. It turns a run of logits into weights once, and shows them to each gauge that
/// is on. All choices are made at run time, so a spec compiles one kernel for them all.
template <class R, class Space>
struct Gauges {
  /// A query's memory. The heap of `PartWeight` follows it.
  struct State {
    std::int64_t row = 0;
    std::int64_t first_entry = 0;     ///< of its KV head, in tables of keys
    Denominator<R> denominator = {};  ///< only while the lse is sought
    SplitLse<R> lse = {};
    double entropy = 0;
    std::int32_t bucket = 0;
    OpenColumn open = {};
    Parted parted = {};
  };

  Problem problem;
  SinkLogits sinks;
  const std::int32_t* key_counts;
  View<const std::int32_t, Space> positions;
  View<const R, Space> lse;
  R* entropy;
  CountKeys<R> counts;
  SumByDistance distances;
  PoolColumns<R> heat;
  PartWeight<R> kept;

  /// Stands in for an absent `lse`. A pass that `seeks_lse` does nothing but fill it.
  SplitLse<R>* own_lse = nullptr;
  bool seeks_lse = false;

  std::int64_t state_bytes() const {
    return std::int64_t{sizeof(State)} + kept.top_k * std::int64_t{sizeof(R)};
  }

  ATTN_HD void start(std::byte* memory, Site query) const {
    State state;
    state.row = (query.batch * problem.heads + query.head) * problem.queries + query.q_index;
    state.first_entry = kv_head_of(query) * positions.extent(2);
    if (own_lse == nullptr) {
      state.lse.peak = *lse.at(query.batch, query.head, query.q_index);
    } else if (!seeks_lse) {
      state.lse = own_lse[state.row];
    }
    *reinterpret_cast<State*>(memory) = state;
    for (std::int64_t i = 0; i < kept.top_k; ++i) heap(memory)[i] = 0;
  }

  [[gnu::noinline]] ATTN_HD void take(std::byte* memory, Site query, std::int32_t first_key, const R* logits,
                                      std::int32_t count) const {
    Run<R, Space> run;
    for (std::int32_t done = 0; done < count; done += run.keys) {
      run.load(first_key + done, logits + done, count - done);
      if (seeks_lse) {
        reinterpret_cast<State*>(memory)->denominator.add(run);
      } else {
        show(memory, query.q_pos, run);
      }
    }
  }

  ATTN_HD void finish(std::byte* memory, Site query) const {
    const State& state = *reinterpret_cast<State*>(memory);
    if (seeks_lse) {
      own_lse[state.row] = state.denominator.lse(sinks, query.head);
      return;
    }
    // Rounding may leave a lone key's weight just above 1.
    const double found = state.entropy < 0 ? 0 : state.entropy;
    const bool is_sound = found >= 0 && state.lse.peak < kInfinity<R> && key_counts[kv_head_of(query)] >= 0;
    const R spoiled = is_sound ? 0 : kNotANumber;
    entropy[state.row] = static_cast<R>(found) + spoiled;
    heat.close(state.row, state.open);
    if (kept.retained_mass != nullptr)
      kept.finish(state.row, query.head, state.lse, spoiled, heap(memory), state.parted);
  }

  ATTN_HD std::int64_t kv_head_of(Site query) const { return query.batch * problem.kv_heads + query.kv_head; }
  ATTN_HD static R* heap(std::byte* memory) { return reinterpret_cast<R*>(memory + sizeof(State)); }

  ATTN_HD ATTN_DETAIL_INLINE void show(std::byte* memory, std::int32_t q_pos, Run<R, Space>& run) const {
    State& state = *reinterpret_cast<State*>(memory);
    const std::int32_t allowed =
        run.sum([&](std::int32_t i) { return static_cast<std::int32_t>(run.allows(i)); });
    if (allowed == 0) return;
    const R peak = state.lse.peak;
    const R log_total = state.lse.log_total;
    run.weigh(peak, log_total);
    const R total = run.sum([&](std::int32_t i) { return run.weights[i]; });
    state.entropy += run.sum([&](std::int32_t i) {
      return math::select(run.weights[i] == 0, R{}, run.weights[i] * (peak - run.logits[i] + log_total));
    });

    const std::int64_t entry = state.first_entry + run.first;
    counts.take(state.row, run, allowed, total);
    if (distances.buckets > 0)
      distances.take(state.row, run, allowed, total, q_pos, positions.data() + entry, state.bucket);
    if (heat.columns > 0) heat.take(state.row, run, total, state.open);
    if (kept.retained_mass != nullptr) kept.take(run, total, entry, heap(memory), state.parted);
  }
};

}  // namespace attn::detail::analysis
