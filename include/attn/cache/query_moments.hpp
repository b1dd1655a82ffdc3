#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "attn/cache/storage.hpp"
#include "attn/core/element.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/ops/checks.hpp"

namespace attn::detail {

/// Adds to some columns of one row of a head's sums.
template <class T, class Space>
struct AddMoments {
  static constexpr int kColumns = 16;  ///< a fixed count lets -O2 vectorise

  View<const T, Space> q;  ///< with contiguous rows
  View<double, Space> sums;

  ATTN_HD void operator()(std::int64_t item) const {
    const std::int64_t dim = q.extent(3);
    const std::int64_t blocks = (dim + kColumns - 1) / kColumns;
    const Place at = place_of(item, q.extent(1), (dim + 1) * blocks);
    const std::int64_t row = at.token % (dim + 1);
    const std::int64_t first = at.token / (dim + 1) * kColumns;
    if (first + kColumns <= dim) return add<kColumns>(at, row, first);
    for (std::int64_t column = first; column < dim; ++column) add<1>(at, row, column);
  }

  template <int Count>
  ATTN_HD void add(Place at, std::int64_t row, std::int64_t first) const {
    double added[Count] = {};
    for (std::int64_t token = 0; token < q.extent(2); ++token) {
      const T* const query = q.at(at.batch, at.head, token);
      const double factor = row < q.extent(3) ? convert<double>(query[row]) : 1;
      ATTN_DETAIL_UNROLL
      for (int i = 0; i < Count; ++i) added[i] += factor * convert<double>(query[first + i]);
    }
    for (int i = 0; i < Count; ++i) *sums.at(at.batch, at.head, row, first + i) += added[i];
  }
};

/// Running sums, from which the mean and covariance of each head's queries follow. They are doubles, since a
/// covariance is a difference of them. Copies share the table, which every change replaces whole.
template <class Space>
class QueryMoments {
 public:
  /// [batch, heads, dim + 1, dim]: the sum of q q^T, and below it the sum of q.
  View<const double, Space> sums() const { return sums_.view(); }
  std::int64_t summed() const { return summed_; }

  std::int64_t bytes() const { return sums_.bytes(); }
  void hand_over(Space space) const { sums_.hand_over(space); }

  /// Leaves out the first `skipped` queries that it was ever given.
  template <class B, class T>
  void add(const B& backend, View<const T, Space> q, std::int64_t skipped) {
    const std::int64_t dim = q.extent(3);
    const Shape shape{q.extent(0), q.extent(1), dim + 1, dim};
    if (sums_.given())
      check_shape("observe", "q", q.shape(), {q.extent(0), sums().extent(1), q.extent(2), dim});
    const std::int64_t first = std::clamp<std::int64_t>(skipped - given_, 0, q.extent(2));
    Tensor<T, Space> holder;
    const auto counted = packed(backend, q.slice(2, first, q.extent(2) - first), holder);
    Column<double, Space> more = sums_.given() ? sums_.clone() : zeros<double>(backend, shape);
    using Add = AddMoments<T, Space>;
    backend.for_each(shape[0] * shape[1] * shape[2] * ceil_div(dim, Add::kColumns),
                     counted.extent(2) * Add::kColumns, Add{counted, more.view()});
    sums_ = std::move(more);
    given_ += q.extent(2);
    summed_ += counted.extent(2);
  }

 private:
  Column<double, Space> sums_;
  std::int64_t given_ = 0;
  std::int64_t summed_ = 0;
};

}  // namespace attn::detail
