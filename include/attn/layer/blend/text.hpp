#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "attn/cache/storage.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/ops/checks.hpp"

namespace attn::detail {

struct NumberRows {
  std::int32_t* positions;
  std::int64_t tokens;
  std::int32_t first;

  ATTN_HD void operator()(std::int64_t i) const {
    positions[i] = first + static_cast<std::int32_t>(i % tokens);
  }
};

/// Lists the rows that go on, the picked ones and then the question's, and their positions.
template <class Space>
struct ListSurvivor {
  View<const std::int32_t, Space> picks;
  View<const std::int32_t, Space> old_positions;
  View<std::int32_t, Space> rows;
  View<std::int32_t, Space> positions;

  ATTN_HD void operator()(std::int64_t i) const {
    const Place at = place_of(i, 1, rows.extent(1));
    const auto dropped = static_cast<std::int32_t>(old_positions.extent(1) - rows.extent(1));
    const std::int32_t row =
        picks.extent(2) > at.token ? *picks.at(at.batch, 0, at.token) : at.token + dropped;
    *rows.at(at.batch, at.token) = row;
    *positions.at(at.batch, at.token) = *old_positions.at(at.batch, row);
  }
};

/// Where a blend's chunks and question stand, and which of their tokens are still being computed. Copies
/// share the tables, which no change writes to.
template <class Space>
class BlendText {
  using Indices = View<const std::int32_t, Space>;

 public:
  BlendText() = default;

  /// The whole text, as it enters layer 0 in `x`. `starts` has each chunk's first position, then the
  /// question's.
  template <class B>
  BlendText(const B& backend, std::vector<std::int32_t> starts, const Shape& x)
      : starts_(std::move(starts)), tokens_(x[1]), entered_(x[1]) {
    if (question() < 0) {
      fail<ShapeError>("Blend: x is ", x, "; expected the chunks' ", cached(),
                       " tokens, and then the question's");
    }
    checked_start("Blend", "the cache's next position", first(), tokens_);
    auto all = unfilled<std::int32_t>(backend, {x[0], x[1]});
    backend.for_each(all.size(), 1, NumberRows{all.data(), tokens_, first()});
    positions_ = std::move(all);
  }

  /// What is left of it, as it enters a later layer in `x`.
  BlendText entering(std::int64_t layer, const std::vector<std::int32_t>& starts, const Shape& x) const {
    if (starts != starts_) {
      fail<ArgumentError>("Blend: in layer ", layer, ", ", starts.size() - 1, " chunks go from position ",
                          starts.front(), " to ", starts.back(), "; expected layer 0's ", starts_.size() - 1,
                          " from ", first(), " to ", starts_.back(),
                          ", each as long, and a cache for each layer");
    }
    if (Shape{x[0], x[1]} != positions().shape()) {
      fail<ShapeError>("Blend: x is ", x, " in layer ", layer, "; expected the ", positions().shape(),
                       " tokens that remaining() leaves");
    }
    BlendText next = *this;
    next.entered_ = x[1];
    next.rows_ = {};
    return next;
  }

  /// Of the chunks' tokens, keeps the rows `picks`: [batch, 1, kept], rising.
  template <class B>
  void narrow(const B& backend, Indices picks) {
    const Shape shape{picks.extent(0), picks.extent(2) + question()};
    auto kept = unfilled<std::int32_t>(backend, shape);
    auto places = unfilled<std::int32_t>(backend, shape);
    backend.for_each(kept.size(), 1, ListSurvivor<Space>{picks, positions(), kept, places});
    rows_ = std::move(kept);
    positions_ = std::move(places);
  }

  View<const std::int32_t> starts() const {
    return {starts_.data(), {static_cast<std::int64_t>(starts_.size())}};
  }
  std::int32_t first() const { return starts_.front(); }
  std::int64_t end() const { return first() + tokens_; }
  std::int64_t tokens() const { return tokens_; }
  std::int64_t cached() const { return starts_.back() - first(); }
  std::int64_t question() const { return tokens_ - cached(); }

  /// How many tokens entered the layer, and below which of those rows go on, or absent if all do.
  std::int64_t entered() const { return entered_; }
  Indices rows() const { return rows_.view(); }

  /// [batch, tokens that go on]
  Indices positions() const { return positions_.view(); }

 private:
  std::vector<std::int32_t> starts_;
  std::int64_t tokens_ = 0;
  std::int64_t entered_ = 0;
  Column<std::int32_t, Space> rows_;
  Column<std::int32_t, Space> positions_;
};

}  // namespace attn::detail
