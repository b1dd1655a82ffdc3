#pragma once

#include <cstdint>
#include <utility>

#include "attn/approx/recurrence/features.hpp"
#include "attn/approx/recurrence/job.hpp"
#include "attn/approx/recurrence/loop_chunks.hpp"
#include "attn/approx/recurrence/loop_recur.hpp"
#include "attn/approx/recurrence/loop_tables.hpp"
#include "attn/approx/recurrence/schedule.hpp"
#include "attn/core/capacity.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/rotate_call.hpp"
#include "attn/core/tensor.hpp"

// The recurrence over `for_each` and `matmul`. All chunks and all queries go at once, as a GPU needs, so it
// holds every token's features and every chunk's state.

namespace attn::detail::recurrence {

/// A value and, if there is room, a 1 for the denominator. Hidden keys keep their zeros.
template <class C, class A>
struct GatherValue {
  C call;
  const KeyMark* marks;
  std::int64_t columns;
  A* values;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    if (marks[row].is_hidden) return;
    const Place at = place_of(row, call.problem.kv_heads, call.problem.keys);
    for (std::int32_t c = lane.first; c < columns; c += lane.step) {
      values[row * columns + c] = c == call.problem.value_dim
                                      ? 1
                                      : static_cast<A>(call.source.value({at.batch, at.head}, at.token, c));
    }
  }
};

template <class A, class T, class Space>
struct WriteRow {
  const A* totals;
  const std::int32_t* reach;
  std::int64_t columns;
  View<T, Space> out;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, out.extent(1), out.extent(2));
    const A* const sums = totals + row * columns;
    const A denominator = columns > out.extent(3) ? sums[columns - 1] : 1;
    for (std::int64_t c = lane.first; c < out.extent(3); c += lane.step) {
      const A result = denominator == 0 ? 0 : sums[c] / denominator;
      *out.at(at.batch, at.head, at.token, c) = convert<T>(reach[row] == kSpoiled ? kNotANumber : result);
    }
  }
};

/// Each row's sums, from rotated queries and keys.
template <class B, class A, class R, class Space>
Tensor<A, Space> sum_in_loops(const B& backend, const Job<R, Space>& job, Tensor<A, Space> q,
                              Tensor<A, Space> k, const Tensor<A, Space>& v) {
  constexpr std::int64_t kTileKeys = 64;
  using T = Tables<A, R, Space>;
  const Problem& p = job.problem;
  const std::int64_t heads = job.heads();
  const std::int64_t rows = heads * job.rows_per_head();
  const std::int64_t chunks = ceil_div(p.keys, job.chunk);
  const bool recurs = job.form == approx::Form::Recurrent;

  const Shape state_shape{recurs ? p.batch * p.heads : heads * (chunks + 1), job.state_size()};
  check_fits<A>("approx", "the running sums", state_shape, backend.space(),
                "Use longer chunks or fewer features");
  check_fits<A>("approx", "the tokens' features", {rows + heads * p.keys, job.features}, backend.space(),
                "Use fewer features, or fewer tokens a call");
  const auto queries = features_of(backend, job, std::move(q), job.query_factor, nullptr);
  const auto keys = features_of(backend, job, std::move(k), job.key_factor, job.marks);
  auto traces = unfilled<Trace>(backend, {heads, p.keys});
  auto shares = unfilled<A>(backend, {heads, p.keys});
  auto states = unfilled<A>(backend, state_shape);
  auto peaks = unfilled<float>(backend, {recurs ? 0 : heads, chunks + 1});
  auto totals = zeros<A>(backend, {rows, job.columns()});
  const T t{
      job,           chunks,        queries.rows.data(), keys.rows.data(), v.data(),     keys.levels.data(),
      traces.data(), shares.data(), states.data(),       peaks.data(),     totals.data()};

  backend.for_each(heads * chunks, job.chunk, TraceChunk<T>{t});
  if (recurs) {
    backend.for_each(p.batch * p.heads * job.columns(), p.keys * job.features, Recur<A, T>{t});
    return totals;
  }
  backend.for_each(heads * chunks * job.state_size(), job.chunk, SumChunk<A, T>{t});
  backend.for_each(heads * job.state_size(), chunks, CarrySums<A, T>{t});
  backend.for_each(totals.size(), job.features, ReadState<A, T>{t});
  if (t.reads_last()) return totals;

  auto scores = unfilled<A>(backend, {rows, smaller(job.chunk, kTileKeys)});
  for (Tile<A, T> tile{t, 0, scores.extent(1), scores.data()}; tile.offset < job.chunk;
       tile.offset += kTileKeys) {
    backend.for_each(scores.size(), job.features, ScoreTile<A, T>{tile});
    backend.for_each(totals.size(), tile.width, AddTile<A, T>{tile});
  }
  return totals;
}

template <class A, class B, class C, class R, class T, class Space>
void run_loops(const B& backend, const C& call, const Job<R, Space>& job, View<T, Space> out) {
  const Problem& p = job.problem;
  auto q = unfilled<A>(backend, {p.batch, p.heads, p.queries, p.dim});
  auto k = zeros<A>(backend, {p.batch, p.kv_heads, p.keys, p.dim});
  auto v = zeros<A>(backend, {job.heads(), p.keys, job.columns()});
  rotate_queries_into(backend, call, q.view());
  rotate_keys_into(backend, call, k.view());
  for_each_row(backend, job.heads() * p.keys, job.columns(),
               GatherValue<C, A>{call, job.marks, job.columns(), v.data()});
  const auto totals = sum_in_loops(backend, job, std::move(q), std::move(k), v);
  for_each_row(backend, totals.extent(0), job.columns(),
               WriteRow<A, T, Space>{totals.data(), job.reach, job.columns(), out});
}

}  // namespace attn::detail::recurrence
