#pragma once

#include <cstdint>
#include <optional>

#include "attn/analysis/detail/run.hpp"
#include "attn/analysis/request.hpp"
#include "attn/core/capacity.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/site.hpp"

namespace attn::detail::analysis {

/// The column of a heat map that a query's keys have reached.
struct OpenColumn {
  std::int64_t column = -1;
  std::int64_t end = 0;
  double pooled = 0;
};

/// Pools each query's weights into columns.
template <class R>
struct PoolColumns {
  /// Narrower columns are pooled a key at a time.
  static constexpr std::int64_t kLeastForLanes = 16;

  std::int64_t keys = 0;
  std::int64_t columns = 0;
  bool is_max = false;
  R* pooled = nullptr;  ///< [rows, columns]

  template <class Space>
  ATTN_HD ATTN_DETAIL_INLINE void take(std::int64_t row, const Run<R, Space>& run, R total,
                                       OpenColumn& open) const {
    for (std::int32_t from = 0; from < run.keys;) {
      if (run.first + from >= open.end) advance(row, run.first + from, open);
      const auto end = static_cast<std::int32_t>(smaller<std::int64_t>(open.end - run.first, run.keys));
      const auto within = [&](std::int32_t i) {
        return math::select(static_cast<std::uint32_t>(i - from) < static_cast<std::uint32_t>(end - from),
                            run.weights[i], R{});
      };
      if (end - from == run.keys && !is_max) {
        open.pooled += total;
      } else if (end - from >= kLeastForLanes) {
        open.pooled = join(open.pooled, is_max ? run.largest(R{}, within) : run.sum(within));
      } else {
        for (std::int32_t i = from; i < end; ++i) open.pooled = join(open.pooled, run.weights[i]);
      }
      from = end;
    }
  }

  ATTN_HD void close(std::int64_t row, const OpenColumn& open) const {
    if (open.column >= 0) pooled[row * columns + open.column] = static_cast<R>(open.pooled);
  }

  ATTN_HD double join(double a, double b) const { return is_max ? larger(a, b) : a + b; }

  ATTN_HD void advance(std::int64_t row, std::int64_t key, OpenColumn& open) const {
    close(row, open);
    const std::int64_t column = key == open.end ? open.column + 1 : key * columns / keys;
    open = {column, attn::analysis::cell_start(column + 1, columns, keys), 0};
  }
};

/// Pools those columns over the queries of one row of a heat map.
template <class R>
struct PoolRow {
  PoolColumns<R> by_query;
  std::int64_t queries;
  std::int64_t rows;
  const R* entropy;
  R* map;

  ATTN_HD void operator()(std::int64_t item, Lane lane) const {
    using attn::analysis::cell_start;
    const std::int64_t columns = by_query.columns;
    const std::int64_t first = item / rows * queries + cell_start(item % rows, rows, queries);
    const std::int64_t end = item / rows * queries + cell_start(item % rows + 1, rows, queries);
    const R spoiled = any_spoiled(entropy, first, end) ? kNotANumber : 0;
    for (std::int64_t column = lane.first; column < columns; column += lane.step) {
      double pooled = 0;
      for (std::int64_t row = first; row < end; ++row)
        pooled = by_query.join(pooled, by_query.pooled[row * columns + column]);
      const std::int64_t width =
          cell_start(column + 1, columns, by_query.keys) - cell_start(column, columns, by_query.keys);
      map[item * columns + column] = share<R>(pooled, by_query.is_max ? 1 : (end - first) * width) + spoiled;
    }
  }
};

/// Pooled heat maps.
template <class R, class Space>
class Heat {
 public:
  template <class B>
  Heat(const B& backend, const Problem& p, const std::optional<attn::analysis::HeatMap>& asked) {
    if (!asked) return;
    if (asked->rows < 1 || asked->columns < 1) {
      fail<ArgumentError>("measure: heat_map has ", asked->rows, " rows and ", asked->columns,
                          " columns; expected 1 or more of each");
    }
    rows_ = smaller(asked->rows, p.queries);
    is_max_ = asked->pooling == attn::analysis::Pooling::Max;
    const Shape shape{p.batch, p.heads, p.queries, smaller(asked->columns, p.keys)};
    check_fits<R>("measure", "heat_map's columns for each query", shape, backend.space(),
                  "Ask for fewer columns");
    by_query_ = zeros<R>(backend, shape);
  }

  PoolColumns<R> gauge(const Problem& p) { return {p.keys, by_query_.extent(3), is_max_, by_query_.data()}; }

  template <class B>
  void report(const B& backend, const Problem& p, attn::analysis::Measures<R, Space>& to) {
    if (!by_query_.given()) return;
    to.heat_map = unfilled<R>(backend, {p.batch, p.heads, rows_, by_query_.extent(3)});
    if (to.heat_map.size() == 0) return;
    for_each_row(backend, p.batch * p.heads * rows_, ceil_div(p.queries, rows_) * by_query_.extent(3),
                 PoolRow<R>{gauge(p), p.queries, rows_, to.entropy.data(), to.heat_map.data()});
  }

 private:
  std::int64_t rows_ = 0;
  bool is_max_ = false;
  Tensor<R, Space> by_query_;
};

}  // namespace attn::detail::analysis
