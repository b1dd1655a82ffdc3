#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "attn/approx/detail/grouping.hpp"
#include "attn/core/serial.hpp"

namespace attn::detail {

/// Takes a call's queries, a slab at a time, to the regions that each picks. A slab's memory is bounded, and
/// serves the next.
template <class B, class C>
class ByRegions {
  using T = typename C::Value;
  using R = Real<T>;
  using Space = typename C::Space;

 public:
  /// `result_width` is how many numbers the caller keeps for each pick.
  ByRegions(const B& backend, const Regions<C>& regions, std::int64_t keep, std::int64_t result_width)
      : backend_(backend), regions_(regions), keep_(smaller(keep, regions.count())) {
    const Problem& p = regions.call().problem;
    const std::int64_t row_numbers = keep_ * (p.dim + result_width + 8) + 2 * regions.count() + 1;
    most_rows_ = std::clamp<std::int64_t>(kSlabNumbers / row_numbers, 1,
                                          larger<std::int64_t>(p.batch * p.heads * p.queries, 1));
    const std::int64_t queries = std::clamp<std::int64_t>(p.queries, 1, most_rows_);
    group_size_ = group_size_for(queries * keep_ / larger<std::int64_t>(regions.count(), 1));

    const std::int64_t buckets = most_rows_ / queries * regions.count();
    const std::int64_t picks = most_rows_ * keep_;
    most_groups_ = smaller(picks, picks / group_size_ + buckets);
    scores_ = unfilled<R>(backend, {most_rows_, round_up(regions.count(), kScoreRun)});
    lists_ = unfilled<Pick<R>>(backend, {most_rows_, keep_});
    counts_ = unfilled<std::int32_t>(backend, {most_rows_});
    gathered_ = unfilled<T>(backend, {most_groups_, 1, group_size_, p.dim});
    positions_ = unfilled<std::int32_t>(backend, {most_groups_, 1, group_size_});
  }

  std::int64_t most_rows() const { return most_rows_; }

  /// The shape of the largest grouped call's results, with `width` numbers a query.
  Shape result_shape(std::int64_t width) const { return {most_groups_, 1, group_size_, width}; }

  /// Calls `use(slab, picks, grouped call)` for each slab. `scorer_for(slab)` scores its regions.
  template <class ScorerFor, class Use>
  void run(const ScorerFor& scorer_for, const Use& use) {
    const C& call = regions_.call();
    for_each_slab(call.problem, most_rows_, [&](const Slab& slab) {
      auto ranks = zeros<std::int32_t>(backend_, {slab.heads, regions_.count(), slab.queries});
      const Picks<R, Space> picks{lists_, counts_.data(), ranks};
      const auto scorer = scorer_for(slab);
      const bool is_reference = std::derived_from<B, Serial>;
      backend_.for_each(slab.rows(), regions_.count() * call.problem.dim,
                        PickRegions<C, std::remove_const_t<decltype(scorer)>>{
                            call, regions_.keys(), scorer, slab, !is_reference, scores_, picks});
      group(slab, picks, use);
    });
  }

 private:
  /// Enough for a few groups in each bucket at the default settings, which keeps their padding small.
  static constexpr std::int64_t kSlabNumbers = 16 << 20;

  /// Larger groups share a region's keys among more queries, but a bucket's last one is partly padding.
  static std::int64_t group_size_for(std::int64_t usual_bucket) {
    if (usual_bucket >= 2 * kPanelRows) return 2 * kPanelRows;
    if (usual_bucket >= kPanelRows / 2) return kPanelRows;
    return usual_bucket >= 4 ? 4 : 1;
  }

  template <class Use>
  void group(const Slab& slab, const Picks<R, Space>& picks, const Use& use) {
    const C& call = regions_.call();
    const std::int64_t buckets = slab.heads * regions_.count();
    auto firsts = unfilled<std::int32_t>(backend_, {buckets + 1});
    backend_.for_each(buckets, slab.queries, CountBucket<Space>{picks.ranks, group_size_, firsts.data()});
    backend_.for_each(1, buckets, NumberGroups{firsts.data(), buckets});
    // A device runs some empty groups, so that the host need not wait for their number.
    std::int64_t count = most_groups_;
    if constexpr (std::same_as<Space, Host>) count = firsts(buckets);

    auto groups = zeros<Group>(backend_, {count});
    auto members = zeros<std::int32_t>(backend_, {count, group_size_});
    backend_.for_each(buckets, slab.queries,
                      FillBucket<C>{call, regions_.keys(), slab, picks, firsts.data(), group_size_,
                                    groups.data(), members.data()});
    const GroupMap map{groups.data(), members.data(), group_size_};
    for_each_row(backend_, members.size(), call.problem.dim,
                 GatherQuery<C>{call, regions_.queries(), map, gathered_.data(), positions_.data()});
    use(slab, picks,
        grouped_call(regions_, map, read_only(gathered_).slice(0, 0, count),
                     read_only(positions_).slice(0, 0, count)));
  }

  const B& backend_;
  const Regions<C>& regions_;
  std::int64_t keep_;
  std::int64_t most_rows_ = 0;
  std::int64_t group_size_ = 0;
  std::int64_t most_groups_ = 0;
  Tensor<R, Space> scores_;
  Tensor<Pick<R>, Space> lists_;
  Tensor<std::int32_t, Space> counts_;
  Tensor<T, Space> gathered_;
  Tensor<std::int32_t, Space> positions_;
};

}  // namespace attn::detail
