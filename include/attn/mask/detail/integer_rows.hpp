#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail {

/// An argument that is one row of integers, or one row per sequence: braces, vectors or a host tensor.
class IntegerRows {
 public:
  using Row = std::vector<std::int64_t>;

  /// A template, so that {{3}, {5}} prefers the next constructor.
  template <class = void>
  IntegerRows(std::initializer_list<std::int64_t> row) : rows_(1, Row(row)) {}

  IntegerRows(std::initializer_list<std::initializer_list<std::int64_t>> rows)
      : rows_(rows.begin(), rows.end()) {}

  template <std::integral T>
  IntegerRows(const std::vector<T>& row) : rows_(1, Row(row.begin(), row.end())) {}

  template <std::integral T>
  IntegerRows(const std::vector<std::vector<T>>& rows) {
    for (const auto& row : rows) rows_.emplace_back(row.begin(), row.end());
  }

  template <TensorLike X>
  IntegerRows(const X& tensor) {
    static_assert(std::integral<typename X::Value> && std::same_as<typename X::Space, Host>,
                  "attn: this mask is made from integers or booleans in host memory; use attn::to_host");
    const auto table = read_only(tensor);
    if (table.rank() != 1 && table.rank() != 2) {
      misfit_ = table.shape().text();
      return;
    }
    const int last = table.rank() - 1;
    for (std::int64_t sequence = 0; sequence < (last == 0 ? 1 : table.extent(0)); ++sequence) {
      Row& row = rows_.emplace_back();
      for (std::int64_t i = 0; i < table.extent(last); ++i) {
        row.push_back(static_cast<std::int64_t>(last == 0 ? table(i) : table(sequence, i)));
      }
    }
  }

  ATTN_DETAIL_ON_USE
  const std::vector<Row>& checked(const char* mask, const char* name) const {
    if (rows_.empty())
      fail<ShapeError>(mask, ": ", name, " is ", misfit_, "; expected one row, or one per sequence");
    return rows_;
  }

 private:
  std::vector<Row> rows_;
  std::string misfit_ = "empty";
};

}  // namespace attn::detail
