#pragma once

#include <cstdint>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/core/error.hpp"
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

  /// What to add at each (position, channel), for positions below `end`.
  detail::LearnedView<T, Space> embedding(std::int64_t end, std::int64_t width) const {
    if (width != table_.extent(1)) {
      detail::fail<ShapeError>("position::Learned: the embeddings are ", width, " wide and the table is ",
                               table_.shape(), "; expected equal widths");
    }
    if (end > table_.extent(0) - offset_) {
      detail::fail<ArgumentError>("position::Learned: position ", end - 1,
                                  " is beyond the table; expected at most ", table_.extent(0) - offset_ - 1);
    }
    return {table_.view(), offset_};
  }

 private:
  Tensor<T, Space> table_;
  std::int64_t offset_;
};

}  // namespace position
}  // namespace attn
