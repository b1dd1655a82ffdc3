#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/slopes.hpp"
#include "attn/core/view.hpp"

// The learned tables of a spec, and their gradients between the shapes that users and kernels know.

namespace attn::detail {

/// A table that the spec lacks has no axes.
struct TableShapes {
  Shape bias;
  Shape t5_table;
  Shape by_distance;
  Shape sinks;
};

template <Learned Table, class Parts>
inline constexpr int kAddersIn =
    kAdders<Table, decltype(Parts::score)> + kAdders<Table, decltype(Parts::bias)>;

template <class Parts>
TableShapes table_shapes(const Parts& parts) {
  static_assert(kAddersIn<Learned::Bias, Parts> <= 1,
                "attn: backward takes one score::Bias; add the tensors, which then share its gradient");
  static_assert(kAddersIn<Learned::T5, Parts> <= 1, "attn: backward takes one position::T5Bias");
  TableShapes shapes;
  if constexpr (kAddersIn<Learned::Bias, Parts> != 0) shapes.bias = adder_of<Learned::Bias>(parts).shape();
  if constexpr (kAddersIn<Learned::T5, Parts> != 0) {
    const auto& t5 = adder_of<Learned::T5>(parts);
    shapes.t5_table = t5.shape();
    shapes.by_distance = {t5.shape()[1], static_cast<std::int64_t>(t5.buckets_by_distance().size())};
  }
  if (!parts.sinks.empty()) shapes.sinks.push_back(static_cast<std::int64_t>(parts.sinks.size()));
  return shapes;
}

/// Sums one head's gradients by distance into T5's buckets. A bucket's distances lie side by side.
template <class R, class Space>
struct SumBuckets {
  View<const double, Space> by_distance;
  const std::int32_t* buckets;
  View<R, Space> table;

  ATTN_HD void operator()(std::int64_t head) const {
    for (std::int64_t bucket = 0; bucket < table.extent(0); ++bucket) *table.at(bucket, head) = 0;
    double sum = 0;
    for (std::int64_t i = 0; i < by_distance.extent(1); ++i) {
      sum = (i > 0 && buckets[i] == buckets[i - 1] ? sum : 0) + *by_distance.at(head, i);
      *table.at(buckets[i], head) = static_cast<R>(sum);
    }
  }
};

template <class B, class Parts, class R, class Space>
void sum_buckets([[maybe_unused]] const B& backend, [[maybe_unused]] const Parts& parts,
                 [[maybe_unused]] View<double, Space> by_distance, [[maybe_unused]] View<R, Space> table) {
  if constexpr (kAddersIn<Learned::T5, Parts> != 0) {
    if (!table.given()) return;
    const auto tables = lender(backend);
    const std::int32_t* const buckets = lend(tables, adder_of<Learned::T5>(parts).buckets_by_distance());
    backend.for_each(table.extent(1), by_distance.extent(1),
                     SumBuckets<R, Space>{by_distance, buckets, table});
  }
}

}  // namespace attn::detail
