#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "attn/core/scratch.hpp"
#include "attn/core/view.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/plan.hpp"
#include "attn/cpu/rotated_keys.hpp"
#include "attn/cpu/sweep.hpp"
#include "attn/cpu/team.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Shares `key_mass` among a team. A task is a run of one head's keys, over which all its queries pass in a
/// fixed order, so no two threads add to one key.
template <class Layout, class C>
class KeyMass {
 public:
  KeyMass(const Team& team, const C& call)
      : team_(team), call_(call), blocking_(call.problem, call.first_sequence, 1) {
    // Every task packs the queries anew, so runs are as long as leaves each thread a few.
    const std::int64_t wanted = team.size() == 1 ? 1 : 4 * team.size();
    const std::int64_t fair = ceil_div(blocking_.heads * call.problem.keys, wanted);
    run_keys_ = round_up(std::clamp<std::int64_t>(fair, 256, 4096), kMostTileKeys);
    Arena arena;
    const Worker measured(*this, arena);
    worker_bytes_ = arena.used();
  }

  std::int64_t bytes() {
    Arena arena;
    lay_out(arena);
    return arena.used();
  }

  void run(View<const float> lse, View<float> mass, Workspace<Host> workspace) {
    const Scratch<Host> scratch(bytes(), workspace);
    Arena arena(scratch.data());
    lay_out(arena);
    rotate_keys(team_, call_, blocking_, rotated_);
    // Early runs first: under a causal mask, most queries see them.
    team_.run(blocking_.heads * ceil_div(call_.problem.keys, run_keys_), [&](int index, std::int64_t task) {
      Arena own(worker_memory_ + index * worker_bytes_);
      Worker worker(*this, own);
      sum_run(worker, blocking_.head(task % blocking_.heads), task / blocking_.heads * run_keys_, lse, mass);
    });
  }

 private:
  struct Worker {
    Worker(const KeyMass& plan, Arena& arena)
        : sweep(plan.call_, plan.blocking_, plan.rotated_, arena),
          lse(arena.take<float>(plan.blocking_.panels * Layout::kRows)),
          mass(arena.take<double>(plan.run_keys_)) {}

    Sweep<Layout, C> sweep;
    float* lse;
    double* mass;
  };

  void lay_out(Arena& arena) {
    const std::int64_t rotated = rotated_floats(call_, blocking_);
    rotated_ = rotated > 0 ? arena.take<float>(rotated) : nullptr;
    worker_memory_ = arena.take<std::byte>(worker_bytes_ * team_.size());
  }

  void sum_run(Worker& worker, Head head, std::int64_t first, View<const float> lse, View<float> mass) const {
    std::fill_n(worker.mass, run_keys_, 0.0);
    const std::int64_t end = std::min<std::int64_t>(first + run_keys_, call_.source.count(head));
    const Range keys{static_cast<std::int32_t>(first), static_cast<std::int32_t>(end - 1)};
    for (std::int64_t block = 0; first < end && block < blocking_.per_head; ++block) {
      worker.sweep.select(head, block);
      if (!worker.sweep.may_see(keys)) continue;
      gather_lse(worker, lse);
      worker.sweep.run(keys, [&](const Logits& logits) {
        Layout::add_mass(logits.values, logits.strips, logits.count,
                         worker.lse + logits.panel * Layout::kRows,
                         worker.mass + (worker.sweep.tile().indices().min - first));
      });
    }
    for (std::int64_t key = first; key < std::min(first + run_keys_, call_.problem.keys); ++key) {
      *mass.at(call_.local(head.batch), head.kv_head, key) =
          static_cast<float>(worker.mass[key - first] / call_.group());
    }
  }

  void gather_lse(Worker& worker, View<const float> lse) const {
    std::fill_n(worker.lse, worker.sweep.panels() * Layout::kRows, kInfinity<float>);
    worker.sweep.for_each_row([&](int row, Site site) {
      const float shift = *lse.at(call_.local(site.batch), site.head, site.q_index);
      if (shift != -kInfinity<float>) worker.lse[row] = shift;
    });
  }

  const Team& team_;
  const C& call_;
  Blocking<Layout> blocking_;
  std::int64_t run_keys_ = 0;
  std::int64_t worker_bytes_ = 0;
  float* rotated_ = nullptr;
  std::byte* worker_memory_ = nullptr;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
