#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <optional>

#include "attn/core/source.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/mpi/detail/census.hpp"
#include "attn/mpi/options.hpp"
#include "attn/mpi/shard.hpp"
#include "attn/ops/prepare.hpp"

namespace attn::detail::sharded {

inline void check_holds(const char* operation, const char* name, const Shape& shape,
                        const mpi::Shard& shard) {
  if (shape[2] != shard.tokens()) {
    fail<ShapeError>(operation, ": ", name, " is ", shape, " and its shard has ", shard.tokens(),
                     " tokens; expected this rank's tokens alone, as from mpi::take");
  }
}

/// One rank's tensors and options, checked as `attend` checks its own.
template <class T, class Space>
struct Arguments {
  const char* operation;
  const mpi::Options<Space>& options;
  View<const T, Space> q;
  Positions<Space> q_positions;
  DenseSource<T, Space> source;
  Problem problem;

  template <class Q, class K, class V>
  static Arguments checked(const char* operation, const mpi::Options<Space>& options, const Q& q, const K& k,
                           const V& v) {
    static_assert(std::same_as<typename K::Value, T>,
                  "attn: q and k must have one element type; convert with attn::cast");
    static_assert(std::same_as<typename Q::Space, Space>,
                  "attn: q is not in the backend's memory; use attn::to");
    const Options<Space> own{options.q_start, options.k_start, options.q_positions, options.k_positions};
    const auto source = make_source(operation, own, k, v);
    const Problem problem = checked_problem(operation, q.shape(), source.shape());
    return {operation, options, q, given_query_positions(operation, own, q, q.shape()), source, problem};
  }

  bool has_tables() const { return options.q_positions.given() || options.k_positions.given(); }

  template <class B, class S>
  void state(const B& backend, const S& spec, const mpi::Shard& queries, const mpi::Shard& keys,
             Statement& statement) const {
    using Kind = Statement::Kind;
    check_holds(operation, "q", q.shape(), queries);
    check_holds(operation, "k", source.keys.shape(), keys);
    check_pairing(operation, spec.parts().rotation.pairing(), problem.dim);
    if (has_tables() && !options.length && follows_length(spec.parts().rotation)) {
      fail<ArgumentError>(operation,
                          ": the rotation follows the sequence's length, and tables of positions came; "
                          "expected Options::length with them");
    }
    statement.expect_keys<T>(source.shape());
    statement.expect("the number of query heads", Kind::Extent, problem.heads);
    statement.expect_spec(spec);
    statement.expect("q_start", Kind::Setting, options.q_start);
    statement.expect("k_start", Kind::Setting, options.k_start);
    statement.expect_digest("whether q_positions is given", options.q_positions.given() ? 1 : 0);
    statement.expect_digest("whether k_positions is given", options.k_positions.given() ? 1 : 0);
    statement.expect("length", Kind::Setting, options.length);
    statement.facts.queries = Holding::of(queries, length_in(backend, options.q_positions));
    statement.facts.keys = Holding::of(keys, length_in(backend, options.k_positions));
  }

 private:
  template <class B>
  static std::int64_t length_in(const B& backend, View<const std::int32_t, Space> table) {
    if (table.size() == 0) return 0;
    const Tensor<std::int32_t> positions = to_host(backend, table);
    return std::int64_t{*std::max_element(positions.begin(), positions.end())} + 1;
  }
};

/// The call that one process would make on the joined tensors.
struct Whole {
  Problem problem;
  std::int32_t q_first = 0;  ///< the position of index 0, unless there is a table
  std::int32_t k_first = 0;

  template <class T, class Space>
  Whole(const Arguments<T, Space>& own, const Holding& queries, const Holding& keys) : problem(own.problem) {
    const mpi::Options<Space>& options = own.options;
    problem.queries = queries.tokens;
    problem.keys = keys.tokens;
    problem.positions_rise = !own.has_tables();
    k_first = checked_start(own.operation, "k_start", options.k_start.value_or(0), keys.tokens);
    const std::int64_t key_end = keys.tokens == 0 ? 0 : k_first + keys.tokens;
    q_first = options.q_start ? checked_start(own.operation, "q_start", *options.q_start, queries.tokens)
                              : static_cast<std::int32_t>(key_end - queries.tokens);
    const std::int64_t length =
        std::max(options.q_positions.given() ? queries.length : q_first + queries.tokens,
                 options.k_positions.given() ? keys.length : k_first + keys.tokens);
    const auto of_sequence = [length](std::int32_t /*batch*/) { return std::optional(length); };
    problem.length = checked_length(own.operation, 1, of_sequence, options.length, false);
  }
};

}  // namespace attn::detail::sharded
