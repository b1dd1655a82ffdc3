#pragma once

#include <cmath>
#include <cstdint>

#include "attn/approx/detail/by_regions.hpp"
#include "attn/approx/detail/sum_rows.hpp"

namespace attn::detail {

enum class RegionWeights : std::uint8_t {
  OneSoftmax,  ///< over the keys of all a query's regions
  ByScore      ///< a softmax of the regions' scores, over each region's own attention
};

/// The results of the grouped call, by slot.
template <class R>
struct SlotRows {
  using Value = R;

  const R* first;
  std::int64_t dim;

  ATTN_HD const R* row(std::int32_t slot) const { return first + slot * dim; }
  ATTN_HD R element(std::int32_t slot, std::int32_t channel) const { return row(slot)[channel]; }
};

template <class C, class T = typename C::Value, class R = Real<T>>
struct JoinRegions {
  C call;
  Slab slab;
  Picks<R, typename C::Space> picks;
  RegionWeights weights;
  SlotRows<R> parts;
  const R* lse;
  T* out;

  ATTN_HD void operator()(std::int64_t row) const {
    Pick<R>* const list = picks.lists.at(row);
    const std::int32_t listed = larger(picks.counts[row], 0);
    const double factor =
        picks.counts[row] == picks.kSpoiled ? kNotANumber : weigh(list, listed, slab.query(call, row).head);
    T* const to = out + (slab.first_row + row) * parts.dim;
    sum_rows(
        parts, parts.dim, listed,
        [list](std::int32_t i) {
          return Term<R>{list[i].slot, list[i].score};
        },
        [=](std::int32_t c, double sum) { to[c] = convert<T>(sum * factor); });
  }

  /// Turns the scores into weights, which lack the factor that it returns.
  ATTN_HD double weigh(Pick<R>* list, std::int32_t listed, std::int32_t head) const {
    const bool is_one = weights == RegionWeights::OneSoftmax;
    R peak = kLowest<R>;
    for (std::int32_t i = 0; i < listed; ++i) {
      if (is_one) list[i].score = lse[list[i].slot];
      peak = larger(peak, list[i].score);
    }
    double total = 0;
    for (std::int32_t i = 0; i < listed; ++i) {
      list[i].score = math::exp(list[i].score - peak);
      total += list[i].score;
      if (!is_one) list[i].score *= call.sinks.join(head, lse[list[i].slot]).kept;
    }
    if (total == 0) return 0;
    return (is_one ? call.sinks.join(head, peak + std::log(total)).kept : 1) / total;
  }
};

/// Attends within each query's `keep` best regions. `out` is contiguous.
template <class B, class C, class ScorerFor, class T, class Space>
void attend_in_regions(const B& backend, const Regions<C>& regions, std::int64_t keep, RegionWeights weights,
                       const ScorerFor& scorer_for, View<T, Space> out) {
  using R = Real<T>;
  const std::int64_t dim = out.extent(3);
  ByRegions<B, C> by_regions(backend, regions, keep, dim);
  auto parts = unfilled<R>(backend, by_regions.result_shape(dim));
  auto lse = unfilled<R>(backend, {parts.extent(0), 1, parts.extent(2)});
  by_regions.run(scorer_for, [&](const Slab& slab, const Picks<R, Space>& picks, const auto& grouped) {
    const std::int64_t groups = grouped.problem.batch;
    backend.attend(grouped, parts.view().slice(0, 0, groups), lse.view().slice(0, 0, groups), {});
    backend.for_each(
        slab.rows(), picks.lists.extent(1) * dim,
        JoinRegions<C>{regions.call(), slab, picks, weights, {parts.data(), dim}, lse.data(), out.data()});
  });
}

}  // namespace attn::detail
