#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "attn/core/error.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"
#include "attn/ops/checks.hpp"

// The checks of an engine's page tables. Once they have passed, kernels trust the tables as they do a
// cache's.

namespace attn::detail {

inline void check_page_rows(const Shape& k, const Shape& v) {
  if (k.rank() != 4 || k[1] < 1 || k[2] < 1 || k[1] > kPositionLimit || k[2] > kPositionLimit) {
    fail<ShapeError>("Pages: k is ", k,
                     "; expected [pages, kv_heads, page_size, dim], with kv_heads and page_size from 1 to ",
                     kPositionLimit);
  }
  if (v.rank() != 4 || v[0] != k[0] || v[1] != k[1] || v[2] != k[2]) {
    fail<ShapeError>("Pages: k is ", k, " and v is ", v, "; expected the same pages, kv_heads and page_size");
  }
}

/// An engine's tables, stretched to every KV head, and what their entries must obey.
template <class Space>
struct PageTables {
  using Table = View<const std::int32_t, Space>;

  Table table;
  Table lengths;
  Table positions;
  std::int64_t pages;
  std::int32_t page_size;
  std::int32_t room;  ///< no length may exceed it

  PageTables(const Shape& k, const Table& entries, const Table& counts, const Table& places,
             std::optional<std::int64_t> longest)
      : table(by_head("table", entries, entries.extent(0), k[1])),
        lengths(broadcast("Pages", "lengths", counts, counts.rank() == 1 ? Shape{0} : Shape{0, 1},
                          {entries.extent(0), k[1]})),
        positions(places.given() ? by_head("positions", places, entries.extent(0), k[1]) : places),
        pages(k[0]),
        page_size(static_cast<std::int32_t>(k[2])) {
    std::int64_t most = smaller(smaller(table.extent(2), kPositionLimit) * page_size, kPositionLimit);
    if (positions.given()) most = smaller(most, positions.extent(2));
    if (longest && (*longest < 0 || *longest > most)) {
      fail<ArgumentError>("Pages: longest is ", *longest, "; expected 0 to the ", most,
                          " tokens that the tables have room for");
    }
    room = static_cast<std::int32_t>(longest.value_or(most));
  }

  ATTN_HD Head head(std::int64_t flat) const {
    const Place at = place_of(flat, lengths.extent(1), 1);
    return {at.batch, at.head};
  }

  ATTN_HD std::int32_t length(Head of) const { return *lengths.at(of.batch, of.kv_head); }
  ATTN_HD std::int32_t page(Head of, std::int64_t entry) const {
    return *table.at(of.batch, of.kv_head, entry);
  }
  ATTN_HD std::int32_t position(Head of, std::int64_t index) const {
    return index < 0 ? -1 : *positions.at(of.batch, of.kv_head, index);
  }

  /// How many of a head's entries, and below of its positions, are in use.
  ATTN_HD std::int64_t used_entries(Head of) const { return ceil_div(length(of), page_size); }
  ATTN_HD std::int64_t used_positions(Head of) const { return positions.given() ? length(of) : 0; }

  ATTN_HD bool length_fits(Head of) const { return length(of) >= 0 && length(of) <= room; }
  ATTN_HD bool page_exists(Head of, std::int64_t entry) const {
    return page(of, entry) >= 0 && page(of, entry) < pages;
  }
  ATTN_HD bool position_rises(Head of, std::int64_t index) const {
    return position(of, index) > larger(-1, position(of, index - 1)) && position(of, index) < kPositionLimit;
  }

 private:
  static Table by_head(const char* name, const Table& given, std::int64_t batch, std::int64_t kv_heads) {
    if (given.rank() != 2 && given.rank() != 3) {
      fail<ShapeError>("Pages: ", name, " is ", given.shape(),
                       "; expected [batch, n] or [batch, kv_heads, n]");
    }
    return broadcast("Pages", name, given, given.rank() == 2 ? Shape{0, 2} : Shape{0, 1, 2},
                     {batch, kv_heads, given.extent(given.rank() - 1)});
  }
};

/// Throws at the first fault of tables on the host. Gives their longest length.
ATTN_DETAIL_ON_USE
std::int32_t checked_longest(const PageTables<Host>& tables) {
  std::int32_t longest = 0;
  for (std::int64_t flat = 0; flat < tables.lengths.size(); ++flat) {
    const Head head = tables.head(flat);
    const auto refuse = [head](const char* name, std::int32_t held, const auto&... rest) {
      fail<ArgumentError>("Pages: ", name, " holds ", held, " for sequence ", head.batch, ", KV head ",
                          head.kv_head, rest...);
    };
    if (!tables.length_fits(head)) {
      refuse("lengths", tables.length(head), "; expected 0 to the ", tables.room,
             " tokens that table, positions and longest leave room for");
    }
    for (std::int64_t entry = 0, end = tables.used_entries(head); entry < end; ++entry) {
      if (tables.page_exists(head, entry)) continue;
      refuse("table", tables.page(head, entry), ", entry ", entry, "; expected one of the ", tables.pages,
             " pages, counted from 0");
    }
    for (std::int64_t index = 0, end = tables.used_positions(head); index < end; ++index) {
      if (tables.position_rises(head, index)) continue;
      refuse("positions", tables.position(head, index), ", token ", index,
             "; expected rising positions from 0 to ", kPositionLimit - 1);
    }
    longest = larger(longest, tables.length(head));
  }
  return longest;
}

/// Writes each head's count, and the position after its last key.
template <class Space>
struct MeasureHead {
  PageTables<Space> tables;
  std::int32_t* counts;
  std::int32_t* ends;

  ATTN_HD void operator()(std::int64_t flat) const {
    const Head head = tables.head(flat);
    if (!tables.length_fits(head)) return spoil(flat);
    const std::int32_t count = counts[flat] = tables.length(head);
    const std::int64_t end =
        tables.positions.given() ? std::int64_t{tables.position(head, count - 1)} + 1 : count;
    ends[flat] = static_cast<std::int32_t>(end);
  }

  ATTN_HD void spoil(std::int64_t flat) const {
    counts[flat] = 0;
    ends[flat] = kSpoiledEnd;
  }
};

/// Looks for faults in one span of a head's entries and positions. All threads that find one write the same.
template <class Space>
struct SpoilFaultyHead {
  static constexpr std::int64_t kSpan = 512;

  MeasureHead<Space> heads;
  std::int64_t spans;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const PageTables<Space>& tables = heads.tables;
    const Head head = tables.head(row / spans);
    if (!tables.length_fits(head)) return;
    const std::int64_t entries = tables.used_entries(head);
    const std::int64_t first = row % spans * kSpan;
    for (std::int64_t i = first + lane.first; i < first + kSpan; i += lane.step) {
      if ((i < entries && !tables.page_exists(head, i)) ||
          (i < tables.used_positions(head) && !tables.position_rises(head, i))) {
        heads.spoil(row / spans);
      }
    }
  }
};

/// Fills `counts` and `ends`, [batch, kv_heads]. Tables on the host must have been checked.
template <class B, class Space>
void measure_heads(const B& backend, const PageTables<Space>& tables, View<std::int32_t, Space> counts,
                   View<std::int32_t, Space> ends) {
  const MeasureHead<Space> heads{tables, counts.data(), ends.data()};
  backend.for_each(counts.size(), 1, heads);
  if constexpr (!std::same_as<Space, Host>) {
    using Spoil = SpoilFaultyHead<Space>;
    const std::int64_t checked =
        tables.positions.given() ? tables.room : ceil_div(tables.room, tables.page_size);
    const std::int64_t spans = ceil_div(checked, Spoil::kSpan);
    for_each_row(backend, counts.size() * spans, Spoil::kSpan, Spoil{heads, spans});
  }
}

}  // namespace attn::detail
