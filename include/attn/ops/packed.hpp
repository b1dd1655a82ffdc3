#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/view.hpp"
#include "attn/ops/checks.hpp"

namespace attn {

/// Stands in for q: the queries of sequences of different lengths, one sequence after another. Results are
/// packed alike: `out` is [tokens, heads, value dim] and `lse` [tokens, heads].
///
/// Pitfall: neighbours of equal length run together, so keep the decode steps of a batch side by side.
template <class T, class MemorySpace = Host>
struct PackedQueries {
  using Value = T;
  using Space = MemorySpace;

  /// [tokens, heads, dim], with any strides.
  View<const T, Space> rows;

  /// [batch + 1], in host memory on every backend: 0, and then where each sequence ends. Others call it
  /// `cu_seqlens`.
  View<const std::int32_t> starts;
};

template <TensorLike Q, class Starts>
PackedQueries(const Q&, const Starts&) -> PackedQueries<typename Q::Value, typename Q::Space>;

/// What operations take as q.
template <class Q>
concept Queries = TensorLike<Q> || std::same_as<Q, PackedQueries<typename Q::Value, typename Q::Space>>;

namespace detail {

/// Where packed sequences start.
using Starts = View<const std::int32_t>;

/// Takes the place of `Starts` for a plain tensor, whose calls then compile nothing that unpacks.
struct NotPacked {};

template <Queries Q>
View<const typename Q::Value, typename Q::Space> rows_of(const Q& q) {
  if constexpr (TensorLike<Q>) {
    return q;
  } else {
    return q.rows;
  }
}

template <Queries Q>
auto starts_of([[maybe_unused]] const Q& q) {
  if constexpr (TensorLike<Q>) {
    return NotPacked{};
  } else {
    return q.starts;
  }
}

inline Shape padded_shape(const char* /*operation*/, const Shape& q, NotPacked /*starts*/) { return q; }

/// Checks packed queries, and gives the shape that they would have if they were padded.
inline Shape padded_shape(const char* operation, const Shape& q, const Starts& starts) {
  if (q.rank() != 3) {
    fail<ShapeError>(operation, ": packed q is ", q, "; expected 3 axes, [tokens, heads, dim]");
  }
  if (starts.rank() != 1 || starts.extent(0) < 1) {
    fail<ShapeError>(operation, ": starts is ", starts.shape(), "; expected [batch + 1]");
  }
  const std::int64_t batch = starts.extent(0) - 1;
  if (starts(0) != 0 || starts(batch) != q[0]) {
    fail<ArgumentError>(operation, ": starts runs from ", starts(0), " to ", starts(batch),
                        "; expected 0 to the ", q[0], " tokens of q");
  }
  std::int64_t longest = 0;
  for (std::int64_t i = 0; i < batch; ++i) {
    if (starts(i + 1) < starts(i)) {
      fail<ArgumentError>(operation, ": starts holds ", starts(i + 1), " after ", starts(i),
                          "; expected it never to fall");
    }
    longest = std::max<std::int64_t>(longest, starts(i + 1) - starts(i));
  }
  return {batch, q[1], longest, q[2]};
}

/// Checks a position for each packed query, and stretches them to [tokens, heads].
template <class Space>
View<const std::int32_t, Space> packed_positions(const char* operation, View<const std::int32_t, Space> table,
                                                 const Shape& q) {
  if (!table.given()) return table;
  check_shape(operation, "q_positions of packed queries", table.shape(), {q[0]});
  checked_positions(operation, "q_positions", table, {1, 1, q[0]});
  return {table.data(), {q[0], q[1]}, {table.stride(0), 0}};
}

/// Neighbouring sequences with as many queries each, which strides alone turn into a plain batch.
struct EvenSequences {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t queries = 0;
  std::int64_t start = 0;  ///< the first one's first token

  static EvenSequences one(const Starts& starts, std::int64_t sequence) {
    return {sequence, 1, starts(sequence + 1) - starts(sequence), starts(sequence)};
  }

  /// Their part of [tokens, heads, ...], as [count, heads, queries, ...].
  template <class T, class Space>
  View<T, Space> of(const View<T, Space>& packed) const {
    if (!packed.given()) return packed;
    Shape shape{count, packed.extent(1), queries};
    Shape strides{queries * packed.stride(0), packed.stride(1), packed.stride(0)};
    if (packed.rank() == 3) {
      shape.push_back(packed.extent(2));
      strides.push_back(packed.stride(2));
    }
    return {packed.slice(0, start, count * queries).data(), shape, strides};
  }
};

/// The same for a plain batch.
struct AllSequences {
  std::int64_t first = 0;
  std::int64_t count = 0;

  template <class T, class Space>
  static const View<T, Space>& of(const View<T, Space>& all) {
    return all;
  }
};

/// Calls `visit(call, sequences)` for each part of a call that a backend can take: the whole of a plain one,
/// or each run of equally long sequences of a packed one. All parts have one type, and so one kernel.
template <class C, class Visit>
void for_each_even_part(const C& whole, NotPacked /*starts*/, const Visit& visit) {
  visit(whole, AllSequences{0, whole.problem.batch});
}

template <class C, class Visit>
void for_each_even_part(const C& whole, const Starts& starts, const Visit& visit) {
  const std::int64_t batch = whole.problem.batch;
  for (std::int64_t next = 0; next < batch;) {
    EvenSequences run = EvenSequences::one(starts, next);
    while (++next < batch && EvenSequences::one(starts, next).queries == run.queries) ++run.count;
    C part = whole;
    part.problem.batch = run.count;
    part.problem.queries = run.queries;
    part.first_sequence = static_cast<std::int32_t>(run.first);
    part.q = run.of(whole.q);
    part.q_positions.table = run.of(whole.q_positions.table);
    visit(part, run);
  }
}

}  // namespace detail
}  // namespace attn
