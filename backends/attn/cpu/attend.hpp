#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "attn/core/scratch.hpp"
#include "attn/core/view.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/draws.hpp"
#include "attn/cpu/plan.hpp"
#include "attn/cpu/rotated_keys.hpp"
#include "attn/cpu/sums.hpp"
#include "attn/cpu/sweep.hpp"
#include "attn/cpu/team.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// One thread's part in `attend`: the online softmax on top of a sweep.
template <class Layout, class C>
class AttendWorker {
 public:
  [[gnu::noinline]] AttendWorker(const C& call, const Blocking<Layout>& blocking, const float* rotated,
                                 Arena& arena)
      : call_(call),
        value_dim_(static_cast<int>(call.problem.value_dim)),
        sweep_(call, blocking, rotated, arena),
        own_(arena.take<float>(SegmentSums<Layout>::size(blocking.panels, value_dim_))),
        rows_(arena.take<float>(Layout::kStripRows * round_up(value_dim_, kLanes))),
        joined_(blocking.panels, value_dim_, arena) {}

  Sweep<Layout, C>& sweep() { return sweep_; }
  JoinedSums<Layout>& joined() { return joined_; }

  /// The block's sums in `memory`, or in the worker's own if that is null.
  SegmentSums<Layout> sums_in(float* memory) const {
    return {memory ? memory : own_, sweep_.panels(), value_dim_};
  }

  void sum_segment(Range keys, const SegmentSums<Layout>& sums) {
    sums.clear();
    sweep_.run(keys, [&](const Logits& logits) { add_tile(logits, sums[logits.panel]); });
  }

  template <class Out>
  void write(View<Out> out, View<float> lse) const {
    const std::int64_t stride = round_up(value_dim_, kLanes);
    for (int strip = 0; strip < sweep_.strips(); ++strip) {
      double factors[Layout::kStripRows] = {};
      bool is_blank[Layout::kStripRows] = {};
      Out* to[Layout::kStripRows] = {};
      const int lanes = sweep_.lanes(strip);
      for (int lane = 0; lane < lanes; ++lane) {
        const Site site = sweep_.query(strip * Layout::kStripRows + lane);
        const Finish finish = joined_.finish(strip * Layout::kStripRows + lane, call_.sinks, site.head);
        factors[lane] = finish.factor;
        is_blank[lane] = finish.sees_nothing;
        if (value_dim_ > 0) to[lane] = out.at(call_.local(site.batch), site.head, site.q_index);
        if (lse.given()) *lse.at(call_.local(site.batch), site.head, site.q_index) = finish.lse;
      }
      joined_.unpack(strip * Layout::kStripRows, factors, value_dim_, rows_, stride);
      for (int lane = 0; lane < lanes; ++lane) {
        if (is_blank[lane]) std::fill_n(rows_ + lane * stride, value_dim_, 0.0F);
        narrow(rows_ + lane * stride, value_dim_, to[lane], out.stride(3));
      }
    }
  }

 private:
  void add_tile(const Logits& logits, Softmax state) {
    auto& tile = sweep_.tile();
    float shrink[Layout::kRows];
    Layout::weigh(logits.values, logits.strips, logits.count, state, shrink);
    if constexpr (kDrops<C>) {
      if (call_.dropout.drops()) {
        for_each_draw(call_.dropout, sweep_.sites(logits.panel), tile.sites(), logits.count,
                      [weights = logits.values](std::int64_t at, float factor) { weights[at] *= factor; });
      }
    }
    const bool is_safe = logits.visible == nullptr || tile.values_are_finite();
    Layout::gather(logits.values, logits.strips, is_safe ? tile.values() : tile.finite_values(), logits.count,
                   value_dim_, shrink, state.sums, tile.ahead());
    if (!is_safe) add_non_finite(logits, state.sums);
  }

  /// Adds the infinities and NaNs that `finite_values` left out, for just the rows that see them.
  [[gnu::cold]] void add_non_finite(const Logits& logits, float* sums) {
    for (int key = 0; key < logits.count; ++key) {
      for (int c = 0; c < value_dim_; ++c) {
        const float value = sweep_.tile().value(key, c);
        for (int row = 0; !std::isfinite(value) && row < logits.strips * Layout::kStripRows; ++row) {
          const int at = cell<Layout>(row, key, Layout::kTileKeys);
          if (logits.visible[at] != 0)
            sums[cell<Layout>(row, c, Layout::padded(value_dim_))] += logits.values[at] * value;
        }
      }
    }
  }

  const C& call_;
  int value_dim_;
  Sweep<Layout, C> sweep_;
  float* own_;
  float* rows_;  ///< one strip's outputs
  JoinedSums<Layout> joined_;
};

/// Shares `attend` among a team. A task is a block of queries; when those are too few, as in decoding, it is
/// a few segments of a block's keys, and a second pass joins the segments.
template <class Layout, class C>
class Attend {
  using Worker = AttendWorker<Layout, C>;

  /// Enough tasks per thread for the last one to leave the others idle only briefly.
  static constexpr std::int64_t kTasksPerThread = 8;
  static constexpr std::int64_t kMostSplitFloats = 2 << 20;

 public:
  Attend(const Team& team, const C& call)
      : team_(team),
        call_(call),
        blocking_(call.problem, call.first_sequence, team.size() == 1 ? 1 : kTasksPerThread / 2 * team.size(),
                  // Mixed heads run modifiers in another loop, which a compiler may round otherwise.
                  !team.is_invariant() || decltype(call.modifiers)::kNone),
        blocks_(blocking_.heads * blocking_.per_head),
        slots_(Segments::most_shared(call.problem, team.is_invariant())),
        slot_floats_(SegmentSums<Layout>::size(blocking_.panels, static_cast<int>(call.problem.value_dim))),
        splits_(team.size() > 1 && slots_ > 1 && blocks_ < kTasksPerThread * team.size() &&
                blocks_ * slots_ * slot_floats_ <= kMostSplitFloats) {
    Arena arena;
    const Worker measured(call, blocking_, nullptr, arena);
    worker_bytes_ = arena.used();
  }

  std::int64_t bytes() {
    Arena arena;
    lay_out(arena);
    return arena.used();
  }

  template <class Out>
  void run(View<Out> out, View<float> lse, Workspace<Host> workspace) {
    const Scratch<Host> scratch(bytes(), workspace);
    Arena arena(scratch.data());
    lay_out(arena);
    rotate_keys(team_, call_, blocking_, rotated_);
    team_.run(splits_ ? blocks_ * ceil_div(slots_, run_of_slots()) : 0,
              [&](int worker, std::int64_t task) { sum_slots(worker, task); });
    team_.run(blocks_, [&](int worker, std::int64_t block) { finish_block(worker, block, out, lse); });
  }

 private:
  void lay_out(Arena& arena) {
    const std::int64_t rotated = rotated_floats(call_, blocking_);
    rotated_ = rotated > 0 ? arena.take<float>(rotated) : nullptr;
    split_sums_ = splits_ ? arena.take<float>(blocks_ * slots_ * slot_floats_) : nullptr;
    worker_memory_ = arena.take<std::byte>(worker_bytes_ * team_.size());
  }

  /// Moves a worker to a block, a head's last first: under a causal mask those are the longest.
  Segments select(Worker& worker, std::int64_t block) const {
    const Head head = blocking_.head(block / blocking_.per_head);
    worker.sweep().select(head, blocking_.per_head - 1 - block % blocking_.per_head);
    return {call_.source.count(head), call_.problem.dim, team_.is_invariant()};
  }

  float* slot(std::int64_t block, std::int64_t segment) const {
    return splits_ ? split_sums_ + (block * slots_ + segment) * slot_floats_ : nullptr;
  }

  /// A task sums this many consecutive segments, since only its first tile is not fetched ahead.
  std::int64_t run_of_slots() const {
    return std::clamp<std::int64_t>(blocks_ * slots_ / (4 * kTasksPerThread * team_.size()), 1, slots_);
  }

  void sum_slots(int index, std::int64_t task) const {
    Arena arena(worker_memory_ + index * worker_bytes_);
    Worker worker(call_, blocking_, rotated_, arena);
    const std::int64_t runs = ceil_div(slots_, run_of_slots());
    const std::int64_t block = task / runs;
    const Segments segments = select(worker, block);
    const std::int64_t first = task % runs * run_of_slots();
    for (std::int64_t segment = first; segment < std::min(first + run_of_slots(), segments.count());
         ++segment) {
      if (worker.sweep().may_see(segments[segment]))
        worker.sum_segment(segments[segment], worker.sums_in(slot(block, segment)));
    }
  }

  template <class Out>
  void finish_block(int index, std::int64_t block, View<Out> out, View<float> lse) const {
    Arena arena(worker_memory_ + index * worker_bytes_);
    Worker worker(call_, blocking_, rotated_, arena);
    const Segments segments = select(worker, block);
    worker.joined().clear(worker.sweep().panels());
    for (std::int64_t segment = worker.sweep().next_seen(segments, 0); segment < segments.count();
         segment = worker.sweep().next_seen(segments, segment + 1)) {
      const SegmentSums<Layout> sums = worker.sums_in(slot(block, segment));
      if (!splits_) worker.sum_segment(segments[segment], sums);
      worker.joined().join(sums);
    }
    worker.write(out, lse);
  }

  const Team& team_;
  const C& call_;
  Blocking<Layout> blocking_;
  std::int64_t blocks_;
  std::int64_t slots_;  ///< segments per block, at most
  std::int64_t slot_floats_;
  bool splits_;
  std::int64_t worker_bytes_ = 0;
  float* rotated_ = nullptr;
  float* split_sums_ = nullptr;
  std::byte* worker_memory_ = nullptr;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
