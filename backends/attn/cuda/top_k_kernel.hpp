#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/ranking.hpp"
#include "attn/core/shape.hpp"
#include "attn/cuda/launch.hpp"
#include "attn/cuda/shared_tile.hpp"
#include "attn/cuda/simt.hpp"

namespace attn::detail::gpu {

/// One block a head finds the cut a byte at a time, then lists the survivors in order. Nothing is sorted.
struct TopKKernel {
  static constexpr int kThreads = 256;  ///< one for each value of a byte
  static constexpr int kResidentBlocks = 1;
  static constexpr int kSharedBytes = kThreads * 4;

  Ranking<Device> ranking;

  ATTN_DETAIL_DEVICE void operator()() const {
    const Quota quota = ranking.quota(simt::block());
    const Cut cut = find_cut(quota);
    const bool reports = ranking.verdicts != nullptr;
    Tally before{};
    for (std::int64_t first = 0; first < quota.held; first += kThreads) {
      const std::int64_t token = first + simt::thread();
      const bool real = token < quota.held;
      const float own = real ? score(token) : 0;
      const bool sure = real && (quota.protects(token) || sort_key(own) > cut.key);
      const bool tied = real && !sure && sort_key(own) == cut.key;
      const Tally earlier = count(sure, tied, reports && std::isnan(own), before);
      if (before.nans > 0) {
        if (std::isnan(own) && earlier.nans == 0) ranking.report(simt::block(), static_cast<int>(-1 - token));
        return;
      }
      if (sure || (tied && earlier.tied >= cut.dropped_ties))
        ranking.keep(simt::block(), earlier.kept(cut), static_cast<std::int32_t>(token));
    }
    if (simt::thread() == 0) ranking.report(simt::block(), before.kept(cut));
  }

 private:
  struct alignas(16) Tally {
    int sure;
    int tied;
    int nans;
    int unused;

    ATTN_DETAIL_DEVICE int kept(const Cut& cut) const { return sure + larger(0, tied - cut.dropped_ties); }

    ATTN_DETAIL_DEVICE Tally operator+(const Tally& other) const {
      return {sure + other.sure, tied + other.tied, nans + other.nans, 0};
    }
  };

  ATTN_DETAIL_DEVICE float score(std::int64_t token) const {
    return ranking.row(simt::block())[token * ranking.scores.stride(2)];
  }

  ATTN_DETAIL_DEVICE Cut find_cut(const Quota& quota) const {
    Cut cut = quota.first_cut();
    for (int shift = 24; quota.is_counted() && shift >= 0; shift -= 8) {
      simt::store_shared(4 * simt::thread(), 0);
      simt::sync_block();
      for (std::int64_t token = std::int64_t{quota.begin} + simt::thread(); token < quota.end;
           token += kThreads) {
        const std::uint32_t key = sort_key(score(token));
        if ((key ^ cut.key) >> shift <= 0xFFU)
          simt::add_shared(4 * static_cast<int>(key >> shift & 0xFFU), 1);
      }
      simt::sync_block();
      cut.refine(shift,
                 [](std::uint32_t digit) { return simt::load_shared<int>(4 * static_cast<int>(digit)); });
      simt::sync_block();
    }
    return cut;
  }

  /// `so_far` plus the votes of the threads before this one. `so_far` then gains the whole block's.
  ATTN_DETAIL_DEVICE static Tally count(bool sure, bool tied, bool nan, Tally& so_far) {
    const std::uint32_t votes[3] = {simt::ballot(sure), simt::ballot(tied), simt::ballot(nan)};
    const auto among = [&votes](std::uint32_t lanes) {
      return Tally{simt::count_bits(votes[0] & lanes), simt::count_bits(votes[1] & lanes),
                   simt::count_bits(votes[2] & lanes), 0};
    };
    if (lane() == 0) simt::store_shared(16 * warp(), among(~0U));
    simt::sync_block();
    Tally earlier = among((1U << lane()) - 1);
    for (int other = 0; other < kThreads / kWarp; ++other) {
      if (other == warp()) earlier = earlier + so_far;
      so_far = so_far + simt::load_shared<Tally>(16 * other);
    }
    simt::sync_block();
    return earlier;
  }
};

}  // namespace attn::detail::gpu
