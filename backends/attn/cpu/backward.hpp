#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <new>

#include "attn/core/gradient_job.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/transfer.hpp"
#include "attn/cpu/backward/turn.hpp"
#include "attn/cpu/backward/worker.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/plan.hpp"
#include "attn/cpu/rotated_keys.hpp"
#include "attn/cpu/team.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Shares `backward` among a team. A task is a block of queries, whose size depends on the problem alone, and
/// tasks add to what they share in a fixed order. So one pass of five products gives the same bits at any
/// thread count, where a pass for the queries and another for the keys would take seven.
template <class C>
class Backward {
  using T = typename C::Value;
  using Worker = BackwardWorker<C>;
  static constexpr bool kSumsInPlace = std::same_as<T, float>;
  static constexpr bool kRotates = !std::same_as<decltype(C::rotation), NoRotation>;

 public:
  /// Without a `block`, it only measures.
  Backward(const Team& team, const C& call, std::byte* block)
      : team_(team),
        call_(call),
        plain_(without_modifiers(call)),
        blocking_(call.problem, 0, kWantedTasks, true, most_rows(call.problem)),
        tasks_(blocking_.heads * blocking_.per_head),
        arena_(block),
        deltas_(call.problem, arena_),
        progress_(arena_.take<Progress>(tasks_)),
        bias_doubles_(arena_.take<double>(bias_doubles(call))) {
    const Problem& p = call.problem;
    const std::int64_t rotated = rotated_floats(plain_, blocking_);
    if (rotated > 0) rotated_ = arena_.take<float>(rotated);
    if constexpr (!kSumsInPlace) {
      const std::int64_t keys = blocking_.heads * p.keys;
      key_sums_ = {arena_.take<float>(keys * p.dim), call.source.keys.shape()};
      value_sums_ = {arena_.take<float>(keys * p.value_dim), call.source.values.shape()};
    }
    Arena measure;
    const Worker measured(call, plain_, blocking_, nullptr, measure);
    worker_bytes_ = measure.used();
    worker_memory_ = arena_.take<std::byte>(worker_bytes_ * team.size());
  }

  std::int64_t bytes() const { return arena_.used(); }

  /// `backend` runs the plain loops.
  template <class B>
  void run(const B& backend, const GradientJob<T, Host>& job) {
    if constexpr (kSumsInPlace) {
      key_sums_ = job.grad_k;
      value_sums_ = job.grad_v;
    }
    BackwardSums<T> sums{
        job, deltas_.fill(backend, call_.sinks, job), key_sums_, value_sums_, {job.grad_bias, {}}};
    const Shape& bias = job.grad_bias.shape();
    if (job.grad_bias.given() && (bias[2] == 1 || bias[3] == 1))
      sums.bias.doubles = with_four_axes(View<double>(bias_doubles_, bias));
    clear(backend, sums.keys);
    clear(backend, sums.values);
    clear(backend, job.grad_by_distance);
    sums.bias.doubles.given() ? clear(backend, sums.bias.doubles) : clear(backend, sums.bias.floats);
    rotate_keys(team_, plain_, blocking_, rotated_);
    for (std::int64_t task = 0; task < tasks_; ++task) new (progress_ + task) Progress;

    team_.run(tasks_, [&](int worker, std::int64_t task) { run_task(worker, task, sums); });
    if (kRotates || !kSumsInPlace) write_keys(job);
    copy(backend, read_only(sums.bias.doubles), job.grad_bias);
  }

 private:
  static constexpr std::int64_t kWantedTasks = 32;

  /// A row is held five times: the query and the output's gradient in two orders each, and the query's
  /// gradient. They should stay in L2, yet every block reads the keys and rewrites their sums.
  static std::int64_t most_rows(const Problem& p) {
    return std::clamp<std::int64_t>((160 << 10) / (3 * p.dim + 2 * p.value_dim), 128, 512);
  }

  static std::int64_t bias_doubles([[maybe_unused]] const C& call) {
    const Problem& p = call.problem;
    const bool has_bias = kAdders<Learned::Bias, decltype(call.modifiers)> != 0;
    // A table has an extent of 1 where it is broadcast, along an empty axis too.
    constexpr std::int64_t kOne = 1;
    return has_bias ? std::max(p.batch, kOne) * p.heads * std::max({p.queries, p.keys, kOne}) : 0;
  }

  template <class B, class R>
  static void clear(const B& backend, const View<R>& sums) {
    if (sums.size() == 0) return;
    const std::int64_t width = sums.extent(sums.rank() - 1);
    const std::int64_t step = sums.stride(sums.rank() - 1);
    backend.for_each(sums.size() / width, width, [&](std::int64_t row) {
      R* const start = row_start(sums, row);
      if (step == 1) std::fill_n(start, width, R{});
      for (std::int64_t i = 0; step != 1 && i < width; ++i) start[i * step] = 0;
    });
  }

  /// The queue goes through a few KV heads together, so that threads seldom share one, and through a head's
  /// blocks from the last: under a causal mask those are the longest.
  void run_task(int index, std::int64_t task, const BackwardSums<T>& sums) const {
    // Tables join the heads, so the order of all tasks then shapes the sums, and must not follow the team.
    constexpr std::int64_t kFixedHeads = 8;
    const bool has_tables = sums.bias.given() || sums.job.grad_by_distance.given();
    const std::int64_t together = has_tables ? kFixedHeads : team_.size();
    const std::int64_t first_head = task / (together * blocking_.per_head) * together;
    const std::int64_t heads = std::min(together, blocking_.heads - first_head);
    const std::int64_t nth = task - first_head * blocking_.per_head;

    const Progress* const of_head = nth >= heads ? progress_ + task - heads : nullptr;
    const Progress* const of_all = task > 0 ? progress_ + task - 1 : nullptr;
    Turn turn(progress_[task], {sums.bias.given() ? of_all : of_head, has_tables ? of_all : of_head});
    Arena arena(worker_memory_ + index * worker_bytes_);
    Worker(call_, plain_, blocking_, rotated_, arena)
        .run(blocking_.head(first_head + nth % heads), blocking_.per_head - 1 - nth / heads, sums, turn);
  }

  /// Turns the keys' sums back, and rounds both sums.
  void write_keys(const GradientJob<T, Host>& job) const {
    const Problem& p = call_.problem;
    const std::int64_t tiles = ceil_div(p.keys, kMostTileKeys);
    team_.run(blocking_.heads * tiles, [&](int worker, std::int64_t task) {
      auto* const row = reinterpret_cast<float*>(worker_memory_ + worker * worker_bytes_);
      const Head head = blocking_.head(task / tiles);
      const std::int64_t end = std::min<std::int64_t>((task % tiles + 1) * kMostTileKeys, p.keys);
      for (auto key = static_cast<std::int32_t>(task % tiles * kMostTileKeys); key < end; ++key) {
        widen(key_sums_.at(head.batch, head.kv_head, key), key_sums_.stride(3), static_cast<int>(p.dim), row);
        if constexpr (kRotates) {
          if (key < call_.source.count(head))
            rotate_row(Transposed<decltype(C::rotation)>{call_.rotation}, call_.rotary_key(head, key), row);
        }
        narrow(row, static_cast<int>(p.dim), job.grad_k.at(head.batch, head.kv_head, key),
               job.grad_k.stride(3));
        if constexpr (!kSumsInPlace) {
          narrow(value_sums_.at(head.batch, head.kv_head, key), static_cast<int>(p.value_dim),
                 job.grad_v.at(head.batch, head.kv_head, key), job.grad_v.stride(3));
        }
      }
    });
  }

  const Team& team_;
  const C& call_;
  decltype(without_modifiers(std::declval<C>())) plain_;
  Blocking<Wide> blocking_;
  std::int64_t tasks_;
  Arena arena_;
  Deltas<Host> deltas_;
  Progress* progress_;
  double* bias_doubles_;
  float* rotated_ = nullptr;
  View<float> key_sums_;
  View<float> value_sums_;
  std::int64_t worker_bytes_ = 0;
  std::byte* worker_memory_ = nullptr;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
