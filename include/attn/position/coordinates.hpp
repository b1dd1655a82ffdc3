#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <memory>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"

namespace attn {

namespace detail {

struct CoordinatesView {
  const double* table;
  std::int64_t batch_stride;
  std::int32_t tokens;
  std::int32_t axes;

  /// Positions outside the table count on from its nearest end.
  ATTN_HD double operator()(RotarySite site, std::int32_t axis) const {
    const std::int32_t row = larger(0, smaller(site.position, tokens - 1));
    return table[site.batch * batch_stride + std::int64_t{row} * axes + axis] + (site.position - row);
  }
};

}  // namespace detail

namespace position {

/// A stretch of a multimodal prompt. Sizes count tokens, so they are after any merging of patches.
struct Segment {
  std::int64_t frames = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  bool is_text = false;

  static Segment text(std::int64_t tokens) { return {1, 1, tokens, true}; }
  static Segment image(std::int64_t rows, std::int64_t columns) { return {1, rows, columns}; }
  static Segment video(std::int64_t frames, std::int64_t rows, std::int64_t columns) {
    return {frames, rows, columns};
  }
};

/// What a table of coordinates says about positions after its last row.
enum class Beyond : std::uint8_t {
  Refuse,
  Text,  ///< each is one more than the one before on every axis, as generated text is
};

/// Where in space the token at each position lies, for `AxialRope` and `SectionedRope`. Masks still read
/// positions. Copies share the table.
class Coordinates {
 public:
  /// From [tokens, axes] or [batch, tokens, axes] in host memory. They need not be whole numbers.
  template <TensorLike X>
  explicit Coordinates(const X& table, Beyond beyond = Beyond::Refuse) : beyond_(beyond) {
    if (table.rank() < 2 || table.rank() > 3 || table.size() == 0 || table.size() > INT32_MAX) {
      detail::fail<ShapeError>("position::Coordinates: the table is ", table.shape(),
                               "; expected [tokens, axes] or [batch, tokens, axes], not empty");
    }
    table_ = std::make_shared<const Tensor<double>>(cast<double>(detail::Serial{}, table));
    for (const double coordinate : *table_) {
      if (std::isfinite(coordinate)) continue;
      detail::fail<ArgumentError>("position::Coordinates: the table holds ", coordinate,
                                  "; expected finite numbers");
    }
  }

  /// The cells of a grid, such as {rows, columns}, in row-major order.
  ATTN_DETAIL_ON_USE
  static Coordinates grid(const Shape& sizes) {
    Tensor<double> table({detail::element_count(sizes), sizes.rank()});
    for (std::int64_t token = 0; token < table.extent(0); ++token) {
      std::int64_t rest = token;
      for (int axis = sizes.rank() - 1; axis >= 0; rest /= sizes[axis--]) {
        table(token, axis) = static_cast<double>(rest % sizes[axis]);
      }
    }
    return Coordinates(table);
  }

  /// Time, height and width as Qwen2-VL has them. Text counts up on every axis; an image or video that
  /// starts at p has p + (frame, row, column), and what follows starts at p + max(rows, columns). Text
  /// follows the last segment for ever.
  ATTN_DETAIL_ON_USE
  static Coordinates multimodal(std::vector<Segment> segments) {
    segments.push_back(Segment::text(1));
    std::vector<double> table;
    std::int64_t start = 0;
    for (const Segment& segment : segments) {
      const Shape sizes{segment.frames, segment.rows, segment.columns};
      if (detail::element_count(sizes) == 0) continue;
      const Coordinates cells = grid(sizes);
      for (std::int64_t token = 0; token < cells.tokens(); ++token) {
        for (int axis = 0; axis < 3; ++axis) {
          table.push_back(static_cast<double>(start) + cells.table()(token, segment.is_text ? 2 : axis));
        }
      }
      start += std::max(segment.rows, segment.columns);
    }
    return Coordinates(View<const double>(table.data(), {std::ssize(table) / 3, 3}), Beyond::Text);
  }

  const Tensor<double>& table() const { return *table_; }
  std::int64_t tokens() const { return table_->extent(table_->rank() - 2); }
  std::int64_t axes() const { return table_->extent(table_->rank() - 1); }

  /// The same with a lasting copy in this backend's memory. Without one, a device gets a copy at each call.
  template <Backend B>
  Coordinates to(const B& backend) const {
    Coordinates resident = *this;
    if constexpr (!std::same_as<typename B::Space, Host>) {
      const auto copy = std::make_shared<const Tensor<double, typename B::Space>>(attn::to(backend, *table_));
      resident.on_device_ = {copy, copy->data()};
    }
    return resident;
  }

  template <class B>
  detail::CoordinatesView bind(const B& backend, const Problem& problem) const {
    const std::int64_t batch = table_->rank() == 3 ? table_->extent(0) : 1;
    if (batch != 1 && batch != problem.batch) {
      detail::fail<ShapeError>("position::Coordinates: the table is ", table_->shape(), " and the batch is ",
                               problem.batch, "; expected a table for each sequence, or one for all");
    }
    if (beyond_ == Beyond::Refuse && problem.length > tokens()) {
      detail::fail<ArgumentError>("position::Coordinates: position ", problem.length - 1,
                                  " is beyond the table; expected at most ", tokens() - 1,
                                  ", or Beyond::Text");
    }
    const bool is_resident = on_device_ && !std::same_as<typename B::Space, Host>;
    return {is_resident ? on_device_.get() : lend(backend, *table_), batch == 1 ? 0 : tokens() * axes(),
            static_cast<std::int32_t>(tokens()), static_cast<std::int32_t>(axes())};
  }

 private:
  std::shared_ptr<const Tensor<double>> table_;
  std::shared_ptr<const double> on_device_;
  Beyond beyond_;
};

}  // namespace position
}  // namespace attn
