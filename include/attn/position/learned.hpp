#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/core/error.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/tensor.hpp"

namespace attn {

namespace detail {

template <class T, class MemorySpace>
struct LearnedView {
  using Space = MemorySpace;

  View<const T, Space> table;
  std::int64_t offset;

  ATTN_HD Real<T> operator()(std::int64_t position, std::int64_t channel) const {
    return convert<Real<T>>(*table.at(position + offset, channel));
  }
};

/// Row p of `to` lies p / (rows - 1) of the way through `from`.
template <class T, class Space>
struct StretchRow {
  View<const T, Space> from;
  View<T, Space> to;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const auto steps = larger<std::int64_t>(to.extent(0) - 1, 1);
    const std::int64_t below = row * (from.extent(0) - 1) / steps;
    const std::int64_t remainder = row * (from.extent(0) - 1) % steps;
    const double share = static_cast<double>(remainder) / static_cast<double>(steps);
    const T* const first = from.at(below);
    const T* const second = from.at(remainder == 0 ? below : below + 1);
    for (std::int64_t c = lane.first; c < to.extent(1); c += lane.step) {
      *to.at(row, c) =
          convert<T>((1 - share) * convert<double>(first[c]) + share * convert<double>(second[c]));
    }
  }
};

}  // namespace detail

namespace position {

/// A trained table of position embeddings, [positions, width], as in GPT-2. Use it with
/// `attn::add_positions`.
///
/// Formula: embedding + table[position + offset]. OPT's offset is 2.
///
/// Pitfall: the table ends. A position beyond it is an error here, where some code clamps silently.
template <Element T, class Space = Host>
class Learned {
 public:
  explicit Learned(Tensor<T, Space> table, std::int64_t offset = 0)
      : table_(std::move(table)), offset_(offset) {
    if (table_.rank() != 2) {
      detail::fail<ShapeError>("position::Learned: the table is ", table_.shape(),
                               "; expected [positions, width]");
    }
    if (offset < 0 || offset >= table_.extent(0)) {
      detail::fail<ArgumentError>("position::Learned: offset is ", offset, "; expected one of the table's ",
                                  table_.extent(0), " rows");
    }
  }

  /// How many positions it has.
  std::int64_t length() const { return table_.extent(0) - offset_; }

  /// The table stretched to `positions` rows by linear interpolation. The first and last rows stay.
  template <Backend B>
  Learned stretched(const B& backend, std::int64_t positions) const {
    static_assert(std::same_as<typename B::Space, Space>,
                  "attn: the encoder's table is not in the backend's memory; use attn::to");
    if (positions < 1 || positions > INT32_MAX) {
      detail::fail<ArgumentError>("position::Learned: positions is ", positions, "; expected 1 to ",
                                  INT32_MAX);
    }
    auto longer = detail::unfilled<T>(backend, {positions, table_.extent(1)});
    detail::for_each_row(backend, positions, table_.extent(1),
                         detail::StretchRow<T, Space>{table_.view().slice(0, offset_, length()), longer});
    return Learned(std::move(longer));
  }

  /// What to add at each (position, channel), for positions below `end`.
  detail::LearnedView<T, Space> embedding(std::int64_t end, std::int64_t width) const {
    if (width != table_.extent(1)) {
      detail::fail<ShapeError>("position::Learned: the embeddings are ", width, " wide and the table is ",
                               table_.shape(), "; expected equal widths");
    }
    if (end > length()) {
      detail::fail<ArgumentError>("position::Learned: position ", end - 1,
                                  " is beyond the table; expected at most ", length() - 1);
    }
    return {table_.view(), offset_};
  }

 private:
  Tensor<T, Space> table_;
  std::int64_t offset_;
};

}  // namespace position
}  // namespace attn
