#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "attn/approx/recurrence/job.hpp"
#include "attn/approx/recurrence/sweep_plan.hpp"
#include "attn/approx/recurrence/sweep_summary.hpp"
#include "attn/approx/recurrence/sweep_walk.hpp"
#include "attn/core/tensor.hpp"

// The recurrence on a backend that has a SIMD kit. A thread walks a head with one chunk's features at a time.
//
// With too few heads, each is cut into parts, in two rounds. First one thread walks the head's start, while
// the others only sum up later spans. That gives the state before each part of the rest, which all then walk.

namespace attn::detail::recurrence {

template <class B>
concept HasKit = requires {
  typename B::Kit;
};

template <class B>
class Sweep {
  using Kit = typename B::Kit;

 public:
  Sweep(const B& backend, const Job<float, Host>& job, const Tokens& tokens)
      : backend_(backend),
        plan_(job, tokens),
        rows_(job.rows_per_head()),
        order_({job.heads(), rows_}, Uninitialised{}) {}

  void run() {
    const std::int64_t parts = parts_per_head();
    if (parts > 1) return run_in_parts(parts);
    each(1, [&](std::int64_t head, std::int64_t /*part*/) {
      Walk<Kit> walk(plan_, head);
      walk.start(0);
      finish(walk, head, sorted_rows(head));
    });
  }

 private:
  /// How a head is shared out.
  struct Cuts {
    std::int64_t walked;  ///< the spans that the first round walks, and the rows that they answer
    RowRun early;
    RowRun late;
    std::vector<Summary<Kit>> after;  ///< the state after each span, from the last that is walked
  };

  // Multiply-adds, roughly.
  double key_cost() const {
    const std::int64_t projected = plan_.map == FeatureMap::Favor ? plan_.dim.used : 0;
    return static_cast<double>(plan_.features * (plan_.columns() + projected) + 64 * plan_.dim.used);
  }
  double query_cost() const {
    const std::int64_t keys = plan_.reads_ends ? 0 : plan_.chunk / 2;
    return key_cost() + static_cast<double>(keys * (plan_.features + plan_.columns()));
  }
  double head_cost() const {
    return static_cast<double>(plan_.problem.keys) * key_cost() + static_cast<double>(rows_) * query_cost();
  }

  template <class Task>
  void each(std::int64_t parts, const Task& task) const {
    constexpr double kMostCost = 1e12;
    const auto cost = static_cast<std::int64_t>(std::min(head_cost() / 16, kMostCost)) / parts;
    // The last parts of the parallel form are the longest, so they start first.
    backend_.for_each(plan_.heads() * parts, cost,
                      [&](std::int64_t i) { task(i % plan_.heads(), parts - 1 - i / plan_.heads()); });
  }

  std::int64_t parts_per_head() const {
    constexpr double kLeastPartCost = 1 << 22;
    const std::int64_t threads = backend_.thread_count();
    const std::int64_t heads = plan_.heads();
    if (plan_.form == approx::Form::Recurrent || 4 * heads >= 3 * round_up(heads, threads)) return 1;
    const std::int64_t wanted =
        threads / std::gcd(heads, threads) * (plan_.form == approx::Form::Parallel ? 4 : 1);
    return static_cast<std::int64_t>(
        std::clamp(head_cost() / kLeastPartCost, 1.0, static_cast<double>(wanted)));
  }

  /// A counting sort by reach, which also folds a group's heads into the same products.
  RowRun sorted_rows(std::int64_t head) {
    const std::int32_t* const reach = plan_.reach + head * rows_;
    std::int64_t* const order = order_.data() + head * rows_;
    if (std::is_sorted(reach, reach + rows_)) {
      std::iota(order, order + rows_, 0);
    } else {
      Tensor<std::int64_t> starts({plan_.problem.keys + 2});
      for (std::int64_t row = 0; row < rows_; ++row) ++starts.data()[reach[row] + std::int64_t{1}];
      std::partial_sum(starts.begin(), starts.end(), starts.begin());
      for (std::int64_t row = 0; row < rows_; ++row) order[starts.data()[reach[row]]++] = row;
    }
    return {order, order + rows_};
  }

  void finish(Walk<Kit>& walk, std::int64_t head, RowRun rows) const {
    walk.run(rows, plan_.sums_after == nullptr ? 0 : plan_.problem.keys);
    if (plan_.sums_after != nullptr) walk.state().hand_on(plan_, head);
  }

  static RowRun part_of(RowRun rows, std::int64_t part, std::int64_t parts) {
    const std::int64_t count = rows.end - rows.first;
    return {rows.first + count * part / parts, rows.first + count * (part + 1) / parts};
  }

  /// The last span from which a walk can answer these rows.
  std::int64_t first_span(std::int64_t head, RowRun rows) const {
    const std::int64_t count = plan_.tokens.count(head_at(plan_.problem, head));
    if (rows.empty()) return ceil_div(count, plan_.span);
    const std::int64_t reach = plan_.reach[head * rows_ + *rows.first];
    if (!plan_.reads_ends) return (reach - 1) / plan_.span;
    return reach == count ? ceil_div(count, plan_.span) : reach / plan_.span;
  }

  /// Gives both rounds' parts about equal work. The first round also takes the rows that see nothing.
  Cuts cuts_of(std::int64_t head, std::int64_t parts) {
    const RowRun rows = sorted_rows(head);
    const auto spans = static_cast<double>(first_span(head, {}));
    const bool rows_are_spread = !plan_.reads_ends && 2 * plan_.problem.queries > plan_.problem.keys;
    const double share = static_cast<double>(plan_.problem.keys) * key_cost() / head_cost();
    const auto ways = static_cast<double>(parts);
    const auto walked =
        static_cast<std::int64_t>(spans * (rows_are_spread ? share / (share + ways) : 1 / ways));
    const std::int64_t* const cut = std::partition_point(rows.first, rows.end, [&](std::int64_t row) {
      return plan_.reach[head * rows_ + row] <= walked * plan_.span;
    });
    Cuts cuts{walked, {rows.first, cut}, {cut, rows.end}, {}};
    cuts.after.resize(static_cast<std::size_t>(first_span(head, part_of(cuts.late, parts - 1, parts))));
    return cuts;
  }

  void run_in_parts(std::int64_t parts) {
    std::vector<Cuts> all(static_cast<std::size_t>(plan_.heads()));
    Cuts* const cuts = all.data();
    each(1, [&](std::int64_t head, std::int64_t /*part*/) { cuts[head] = cuts_of(head, parts); });
    each(parts, [&](std::int64_t head, std::int64_t part) { sum_up(head, cuts[head], part, parts); });
    each(1, [&](std::int64_t head, std::int64_t /*part*/) {
      auto& after = cuts[head].after;
      for (auto span = static_cast<std::size_t>(larger<std::int64_t>(cuts[head].walked, 1));
           span < after.size(); ++span)
        after[span].follow(plan_, after[span - 1]);
    });
    each(parts, [&](std::int64_t head, std::int64_t part) {
      const RowRun rows = part_of(cuts[head].late, part, parts);
      if (rows.empty() && part < parts - 1) return;
      const std::int64_t span = first_span(head, rows);
      Walk<Kit> walk(plan_, head);
      walk.start(span, span == 0 ? nullptr : cuts[head].after.data() + span - 1);
      part == parts - 1 ? finish(walk, head, rows) : walk.run(rows, 0);
    });
  }

  void sum_up(std::int64_t head, Cuts& cuts, std::int64_t part, std::int64_t parts) const {
    Summary<Kit>* const after = cuts.after.data();
    Walk<Kit> walk(plan_, head);
    if (part == 0) {
      walk.start(0);
      walk.run(cuts.early, cuts.walked * plan_.span);
      if (cuts.walked > 0) after[cuts.walked - 1] = walk.state();
      return;
    }
    const std::int64_t spans = static_cast<std::int64_t>(cuts.after.size()) - cuts.walked;
    for (std::int64_t span = cuts.walked + spans * (part - 1) / (parts - 1);
         span < cuts.walked + spans * part / (parts - 1); ++span) {
      walk.start(span);
      walk.run({}, (span + 1) * plan_.span);
      after[span] = walk.state();
    }
  }

  const B& backend_;
  Plan<Kit> plan_;
  std::int64_t rows_;
  Tensor<std::int64_t> order_;
};

template <class B, class C, class T>
void run_sweep(const B& backend, const C& call, const Job<float, Host>& job, View<T> out) {
  const CallTokens<typename B::Kit, C> tokens(call, out);
  Sweep<B>(backend, job, tokens).run();
}

}  // namespace attn::detail::recurrence
