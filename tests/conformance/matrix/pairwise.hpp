#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <set>
#include <vector>

namespace matrix {

/// Rows that each take one level of every axis, and that together hold every pair of levels of two axes.
template <std::size_t Axes>
class Pairwise {
 public:
  using Row = std::array<std::size_t, Axes>;
  using Pair = std::array<std::size_t, 4>;  ///< an axis and its level, then a later axis and its level

  /// `levels` counts each axis's. No row is one that `is_refused`, so a pair that only those hold is left
  /// out.
  static std::vector<Row> rows(const Row& levels, const std::function<bool(const Row&)>& is_refused) {
    std::vector<Row> candidates = product(levels);
    std::erase_if(candidates, is_refused);
    std::set<Pair> covered;
    std::vector<Row> chosen;
    // Greedy: first the rows whose pairs are all new, and last those with a single new one.
    for (std::size_t wanted = Axes * (Axes - 1) / 2; wanted > 0; --wanted) {
      for (const Row& row : candidates) {
        const std::vector<Pair> own = pairs_of(row);
        const auto fresh =
            std::count_if(own.begin(), own.end(), [&](const Pair& pair) { return !covered.contains(pair); });
        if (static_cast<std::size_t>(fresh) < wanted) continue;
        covered.insert(own.begin(), own.end());
        chosen.push_back(row);
      }
    }
    return chosen;
  }

 private:
  static std::vector<Row> product(const Row& levels) {
    std::vector<Row> all(1);
    for (std::size_t axis = 0; axis < Axes; ++axis) {
      std::vector<Row> longer;
      for (Row row : all) {
        // Each run of levels starts one further on, or the first level would win every tie.
        for (std::size_t step = 0, first = longer.size() / levels[axis]; step < levels[axis]; ++step) {
          row[axis] = (first + step) % levels[axis];
          longer.push_back(row);
        }
      }
      all = longer;
    }
    return all;
  }

  static std::vector<Pair> pairs_of(const Row& row) {
    std::vector<Pair> pairs;
    for (std::size_t first = 0; first < Axes; ++first) {
      for (std::size_t second = first + 1; second < Axes; ++second)
        pairs.push_back({first, row[first], second, row[second]});
    }
    return pairs;
  }
};

}  // namespace matrix
