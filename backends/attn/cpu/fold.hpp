#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "attn/core/capacity.hpp"
#include "attn/core/scratch.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/plan.hpp"
#include "attn/cpu/rotated_keys.hpp"
#include "attn/cpu/sweep.hpp"
#include "attn/cpu/team.hpp"
#include "attn/cpu/transpose.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Shares `fold_logits` among a team. A task is a block of queries, which passes over all its keys.
template <class Layout, class C>
class FoldLogits {
  static constexpr int kStripRows = Layout::kStripRows;

 public:
  FoldLogits(const Team& team, const C& call)
      : team_(team),
        call_(call),
        blocking_(call.problem, call.first_sequence, team.size() == 1 ? 1 : 4 * team.size()) {}

  template <class Fold>
  void run(const Fold& fold) const {
    const std::int64_t state_bytes = round_up(fold.state_bytes(), Arena::kAlignment);
    Arena measure;
    const Worker measured(*this, nullptr, state_bytes, measure);
    check_fits<std::byte>("Cpu", "the threads' memory for queries under way", {team_.size(), measure.used()},
                          Host{}, "Keep less for each query, or use fewer threads");
    const std::int64_t floats = rotated_floats(call_, blocking_);
    Tensor<float> rotated({floats}, Uninitialised{});
    Tensor<std::byte> memory({team_.size(), measure.used()}, Uninitialised{});
    rotate_keys(team_, call_, blocking_, rotated.data());
    team_.run(blocking_.heads * blocking_.per_head, [&](int index, std::int64_t block) {
      Arena arena(memory.view().at(index));
      Worker worker(*this, rotated.data(), state_bytes, arena);
      // A head's last block comes first: under a causal mask it is the longest.
      const Head head = blocking_.head(block / blocking_.per_head);
      worker.sweep.select(head, blocking_.per_head - 1 - block % blocking_.per_head);
      fold_block(worker, call_.source.count(head), fold);
    });
  }

 private:
  struct Worker {
    Worker(const FoldLogits& plan, const float* rotated, std::int64_t bytes, Arena& arena)
        : sweep(plan.call_, plan.blocking_, rotated, arena),
          rows(arena.take<float>(kStripRows * Layout::kTileKeys)),
          states(arena.take<std::byte>(bytes * plan.blocking_.panels * Layout::kRows)),
          state_bytes(bytes) {}

    /// Calls `visit(state, query, lane)` for a strip's real rows.
    template <class Visit>
    ATTN_DETAIL_INLINE void for_each_row(int strip, const Visit& visit) {
      for (int lane = 0; lane < sweep.lanes(strip); ++lane) {
        const int row = strip * kStripRows + lane;
        visit(states + row * state_bytes, sweep.query(row), lane);
      }
    }

    /// A strip's logits as [lane][key].
    const float* by_row(const Logits& logits, int strip) {
      const float* const first = logits.values + cell<Layout>(strip * kStripRows, 0, Layout::kTileKeys);
      if constexpr (kStripRows == 1) return first;
      for (int key = 0; key < logits.count; key += kLanes)
        transpose(first + key * Layout::kRows, Layout::kRows, rows + key, Layout::kTileKeys);
      return rows;
    }

    Sweep<Layout, C> sweep;
    float* rows;
    std::byte* states;
    std::int64_t state_bytes;
  };

  template <class Fold>
  void fold_block(Worker& worker, std::int32_t keys, const Fold& fold) const {
    for (int strip = 0; strip < worker.sweep.strips(); ++strip)
      worker.for_each_row(strip, [&](std::byte* state, Site query, int) { fold.start(state, query); });
    const auto take = [&](const Logits& logits) {
      const std::int32_t first = worker.sweep.tile().indices().min;
      for (int strip = 0; strip < logits.strips; ++strip) {
        const float* const rows = worker.by_row(logits, strip);
        worker.for_each_row(logits.panel * Layout::kStrips + strip,
                            [&](std::byte* state, Site query, int lane) {
                              fold.take(state, query, first, rows + lane * Layout::kTileKeys, logits.count);
                            });
      }
    };
    const Segments segments(keys, Segments::kLeastDim, /*is_invariant=*/false);
    for (std::int64_t segment = worker.sweep.next_seen(segments, 0); segment < segments.count();
         segment = worker.sweep.next_seen(segments, segment + 1)) {
      worker.sweep.run(segments[segment], take);
    }
    for (int strip = 0; strip < worker.sweep.strips(); ++strip)
      worker.for_each_row(strip, [&](std::byte* state, Site query, int) { fold.finish(state, query); });
  }

  const Team& team_;
  const C& call_;
  Blocking<Layout> blocking_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
