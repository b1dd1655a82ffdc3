#pragma once

#include <cstdint>

#include "attn/core/gradient_job.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/slopes.hpp"
#include "attn/cuda/launch.hpp"
#include "attn/cuda/table_kernel.hpp"

// The host's side of the gradients of a bias and of T5's table.

namespace attn::detail::gpu {

template <class T>
struct ClearElement {
  View<T, Device> to;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i / to.extent(3), to.extent(1), to.extent(2));
    *to.at(at.batch, at.head, at.token, i % to.extent(3)) = T{};
  }
};

/// Zeroes a view of four axes, if it is given.
template <class T>
void clear(const Queue& queue, View<T, Device> to) {
  if (to.given()) queue.for_each(to.size(), 1, ClearElement<T>{to});
}

/// Sums `from` along each of its four axes on which `to` has one entry.
template <class Out>
struct SumAxes {
  View<const double, Device> from;
  View<Out, Device> to;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i / to.extent(3), to.extent(1), to.extent(2));
    const double* const first = from.at(at.batch, at.head, at.token, i % to.extent(3));
    const auto terms = [&](int axis) { return to.extent(axis) == 1 ? from.extent(axis) : 1; };
    double sum = 0;
    for (std::int64_t row = 0; row < terms(0) * terms(1) * terms(2); ++row) {
      const Place step = place_of(row, terms(1), terms(2));
      const double* const terms_of_row = first + (from.at(step.batch, step.head, step.token) - from.data());
      for (std::int64_t column = 0; column < terms(3); ++column) sum += terms_of_row[column * from.stride(3)];
    }
    *to.at(at.batch, at.head, at.token, i % to.extent(3)) = static_cast<Out>(sum);
  }
};

/// Scratch memory and launches for the tables that a call has. A call with neither compiles no kernel for
/// them.
template <class C>
class TablePlan {
  static constexpr bool kHasBias = kAdders<Learned::Bias, decltype(C::modifiers)> != 0;
  static constexpr bool kHasT5 = kAdders<Learned::T5, decltype(C::modifiers)> != 0;

 public:
  TablePlan(const C& call, Arena& arena) {
    const Problem& p = call.problem;
    std::int64_t per_head = kHasBias ? larger(p.queries, p.keys) : 0;
    if constexpr (kHasT5) {
      const std::int64_t distances = 2 * std::int64_t{adder_of<Learned::T5>(call.modifiers).reach} + 1;
      per_head = larger(per_head, most_shares(p, distances) * distances);
    }
    sums_ = arena.take<double>(p.batch * p.heads * per_head);
  }

  /// There must be a query and a key.
  template <class Tiles, class Job>
  void run([[maybe_unused]] const Queue& queue, [[maybe_unused]] const GradientInputs<C>& inputs,
           [[maybe_unused]] const Job& job) const {
    if constexpr (kHasBias) {
      if (job.grad_bias.given()) sum_bias<Tiles>(queue, inputs, job.grad_bias);
    }
    if constexpr (kHasT5) {
      if (job.grad_by_distance.given()) sum_distances<Tiles>(queue, inputs, by_distance(job));
    }
  }

  /// With four axes, the second for the heads.
  template <class Job>
  static View<double, Device> by_distance(const Job& job) {
    const View<double, Device> table = job.grad_by_distance;
    return table.given() ? table.reshaped({1, table.extent(0), 1, table.extent(1)}) : table;
  }

 private:
  /// Each share of a head's queries has a table of its own. Together they take 32 bytes a query at most.
  static std::int64_t most_shares(const Problem& p, std::int64_t distances) {
    return larger<std::int64_t>(1, 4 * p.queries / distances);
  }

  /// A block for each tile of queries of each head, with all of its keys.
  template <class Tiles>
  static TableTask by_query(const Problem& p) {
    const auto narrow = [](std::int64_t count) { return static_cast<std::int32_t>(count); };
    const std::int32_t key_tiles = narrow(ceil_div(p.keys, Tiles::kKeys));
    return {SumBy::Query,
            {narrow(p.batch), 1},
            {narrow(p.heads), 1},
            {narrow(ceil_div(p.queries, Tiles::kRows)), 1},
            {key_tiles, key_tiles}};
  }

  template <class Tiles>
  static void launch_kernel(const Queue& queue, const GradientInputs<C>& inputs, const TableTask& task) {
    clear(queue, task.sums);
    const TableKernel<Tiles, C> kernel{inputs, task};
    launch("backward", queue.device, kernel.blocks(), kernel);
  }

  template <class Tiles>
  void sum_bias(const Queue& queue, const GradientInputs<C>& inputs, View<float, Device> to) const {
    const Problem& p = inputs.call.problem;
    TableTask task = by_query<Tiles>(p);
    if (to.extent(2) > 1 && to.extent(3) > 1) {
      // A block goes through the sequences and heads that share its entries, in turn.
      constexpr int kKeyTiles = 8;
      Shape strides = to.strides();
      task.by = SumBy::Site;
      task.key_tiles.each = kKeyTiles;
      if (to.extent(0) == 1) task.sequences.each = task.sequences.count;
      if (to.extent(1) == 1) task.heads.each = task.heads.count;
      for (int axis = 0; axis < 2; ++axis) strides[axis] = to.extent(axis) == 1 ? 0 : strides[axis];
      task.sites = {to.data(), to.shape(), strides};
      clear(queue, to);
      return launch_kernel<Tiles>(queue, inputs, task);
    }
    const bool by_key = to.extent(3) > 1;
    if (by_key) {
      task.by = SumBy::Key;
      task.query_tiles.each = task.query_tiles.count;
      task.key_tiles.each = 4;
    }
    task.sums = {sums_, {p.batch, p.heads, 1, by_key ? p.keys : p.queries}};
    launch_kernel<Tiles>(queue, inputs, task);
    queue.for_each(to.size(), 1, SumAxes<float>{by_key ? task.sums : task.sums.transposed(2, 3), to});
  }

  template <class Tiles>
  void sum_distances(const Queue& queue, const GradientInputs<C>& inputs, View<double, Device> to) const {
    const Problem& p = inputs.call.problem;
    TableTask task = by_query<Tiles>(p);
    task.by = SumBy::Distance;
    task.query_tiles.each =
        static_cast<std::int32_t>(ceil_div(task.query_tiles.count, most_shares(p, to.extent(3))));
    task.sums = {sums_, {p.batch, p.heads, task.query_tiles.shares(), to.extent(3)}};
    launch_kernel<Tiles>(queue, inputs, task);
    queue.for_each(to.size(), 1, SumAxes<double>{task.sums, to});
  }

  double* sums_;
};

}  // namespace attn::detail::gpu
