#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"

namespace attn {

inline constexpr int kMaxRank = 4;

/// One integer per axis: a tensor's extents, or its strides in elements.
class Shape {
 public:
  Shape() = default;

  Shape(std::initializer_list<std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  void push_back(std::int64_t value) {
    if (rank_ == kMaxRank) detail::fail<ShapeError>("shape: more than ", kMaxRank, " axes were given");
    (*this)[rank_++] = value;
  }

  ATTN_HD int rank() const { return rank_; }
  ATTN_HD std::int64_t operator[](int axis) const { return values_[axis]; }
  ATTN_HD std::int64_t& operator[](int axis) { return values_[axis]; }
  bool operator==(const Shape&) const = default;

  /// For example "[1, 8, 512, 64]".
  std::string text() const {
    std::string text;
    detail::append_parts(text, {"["});
    for (int axis = 0; axis < rank_; ++axis)
      detail::append_parts(text, {axis == 0 ? "" : ", ", (*this)[axis]});
    detail::append_parts(text, {"]"});
    return text;
  }

 private:
  std::int64_t values_[kMaxRank] = {};
  int rank_ = 0;
};

namespace detail {

/// The number of elements; 0 for a shape without axes. Refuses negative extents and overflow.
[[gnu::noinline]] inline std::int64_t element_count(const Shape& shape) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 59;  // so that a size in bytes fits too
  std::int64_t bound = 1;
  bool empty = shape.rank() == 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] < 0) fail<ShapeError>("shape ", shape, " has a negative extent; expected 0 or more");
    if (shape[axis] > kLimit / bound) fail<ShapeError>("shape ", shape, " has more than 2^59 elements");
    empty = empty || shape[axis] == 0;
    bound *= shape[axis] == 0 ? 1 : shape[axis];
  }
  return empty ? 0 : bound;
}

[[gnu::noinline]] inline Shape row_major_strides(const Shape& shape) {
  element_count(shape);
  Shape strides = shape;
  std::int64_t step = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

// Kernels cannot call `std::min` and `std::max` without an experimental flag of nvcc's.
template <class T>
ATTN_HD constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
ATTN_HD constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

ATTN_HD constexpr std::int64_t ceil_div(std::int64_t count, std::int64_t step) {
  return (count + step - 1) / step;
}

ATTN_HD constexpr std::int64_t round_up(std::int64_t count, std::int64_t step) {
  return ceil_div(count, step) * step;
}

}  // namespace detail
}  // namespace attn
