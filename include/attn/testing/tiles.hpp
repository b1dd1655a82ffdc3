#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/site.hpp"
#include "attn/testing/report.hpp"
#include "attn/testing/sites.hpp"

// `classify` against the mask itself.

namespace attn::detail::checking {

/// What a mask keeps of one head's sites, summed so that any tile is counted at once.
class HeadTiles {
 public:
  HeadTiles(const Sites& sites, std::int64_t head) : sites_(sites) {
    for (std::int64_t index = 0; index < sites.problem.queries; ++index)
      queries_.push_back(sites.row(head * sites.problem.queries + index));
    keys_ = sites.keys(queries_[0]);
    sums_.resize((queries_.size() + 1) * static_cast<std::size_t>(keys_ + 1));
    for (std::int32_t key = 0; key < keys_; ++key)
      positions_.push_back(sites.with_key(queries_[0], key).k_pos);
    for (std::int32_t query = 0; query < queries(); ++query) {
      std::int64_t in_row = 0;
      for (std::int32_t key = 0; key < keys_; ++key) {
        in_row += sites.keeps(site(query, key)) ? 1 : 0;
        sums_[slot(query + 1, key + 1)] = sums_[slot(query, key + 1)] + in_row;
      }
    }
  }

  /// Slides a tile along the keys, one at a time, so that its corners meet every edge of the mask.
  Finding check(std::int32_t rows, std::int32_t columns) const {
    for (std::int32_t query = 0; query < queries(); query += rows) {
      for (std::int32_t key = 0; key < keys_; ++key) {
        const Range q{query, query + std::min(rows, queries() - query) - 1};
        const Range k{key, key + std::min(columns, keys_ - key) - 1};
        const Site first = site(q.min, k.min);
        const Site last = site(q.max, k.max);
        const TileBounds tile{
            first.batch, first.head, first.kv_head, {first.q_pos, last.q_pos}, {first.k_pos, last.k_pos},
            q,           k};
        const Coverage claim = sites_.coverage(tile);
        if (claim == Coverage::Partial) continue;
        const std::int64_t area = std::int64_t{q.max - q.min + 1} * (k.max - k.min + 1);
        if (kept(q, k) != (claim == Coverage::Full ? area : 0)) return failure(tile, claim == Coverage::Full);
      }
    }
    return {};
  }

 private:
  std::int32_t queries() const { return static_cast<std::int32_t>(queries_.size()); }

  std::size_t slot(std::int64_t query, std::int64_t key) const {
    return static_cast<std::size_t>(query * (keys_ + 1) + key);
  }

  Site site(std::int32_t query, std::int32_t key) const {
    Site found = queries_[static_cast<std::size_t>(query)];
    found.k_index = key;
    found.k_pos = positions_[static_cast<std::size_t>(key)];
    return found;
  }

  std::int64_t kept(Range q, Range k) const {
    return sums_[slot(q.max + 1, k.max + 1)] - sums_[slot(q.min, k.max + 1)] - sums_[slot(q.max + 1, k.min)] +
           sums_[slot(q.min, k.min)];
  }

  Site first_site(const TileBounds& tile, bool is_kept) const {
    for (std::int32_t query = tile.q_index.min; query <= tile.q_index.max; ++query) {
      for (std::int32_t key = tile.k_index.min; key <= tile.k_index.max; ++key) {
        if ((kept({query, query}, {key, key}) == 1) == is_kept) return site(query, key);
      }
    }
    return {};
  }

  testing::Failure failure(const TileBounds& tile, bool claimed_full) const {
    const char* const claim = claimed_full ? "Full" : "Empty";
    return {testing::Check::Classify,
            join("the tile of q_pos ", tile.q_pos.min, " to ", tile.q_pos.max, " and k_pos ", tile.k_pos.min,
                 " to ", tile.k_pos.max, " is called ", claim, ", but the mask ",
                 claimed_full ? "hides " : "keeps ", site_text(first_site(tile, !claimed_full))),
            join("classify's test for ", claim, " is off by one, or compares the wrong ends of the ranges, ",
                 "which include both `min` and `max`. Fast backends then ",
                 claimed_full ? "attend to hidden keys" : "skip visible keys", "; Partial is always safe")};
  }

  const Sites& sites_;
  std::vector<Site> queries_;
  std::int32_t keys_ = 0;
  std::vector<std::int32_t> positions_;
  std::vector<std::int64_t> sums_;
};

/// Small tiles come first, since their failures are the easiest to read. Positions must rise with indices.
inline Finding check_classify(const Sites& sites) {
  constexpr std::pair<std::int32_t, std::int32_t> kTiles[] = {
      {1, 1},  {1, 2},   {2, 1},   {3, 5},     {1, 64},
      {8, 16}, {16, 96}, {64, 32}, {128, 128}, {INT32_MAX, INT32_MAX}};
  for (std::int64_t head = 0; head < sites.problem.batch * sites.problem.heads; ++head) {
    const HeadTiles tiles(sites, head);
    for (const auto& [rows, columns] : kTiles) {
      if (Finding found = tiles.check(rows, columns)) return found;
    }
  }
  return {};
}

}  // namespace attn::detail::checking
