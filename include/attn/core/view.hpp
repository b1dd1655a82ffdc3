#pragma once

#include <cassert>
#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/space.hpp"

namespace attn {

template <class T, class Space>
class Tensor;

/// Borrows strided memory. `View<const T>` is read-only. The memory must outlive the view.
template <class T, class MemorySpace = Host>
class View {
 public:
  using Value = std::remove_const_t<T>;
  using Space = MemorySpace;

  /// No memory and no axes: an optional argument that was not given.
  View() = default;

  /// Row-major memory.
  View(T* data, const Shape& shape)
      : data_(data), shape_(shape), strides_(detail::row_major_strides(shape)) {}

  /// Strides count elements.
  View(T* data, const Shape& shape, const Shape& strides) : data_(data), shape_(shape), strides_(strides) {
    detail::element_count(shape);
    if (strides.rank() != shape.rank()) {
      detail::fail<ShapeError>("view: shape ", shape, " came with strides ", strides,
                               "; expected one per axis");
    }
  }

  template <class Mutable>
  ATTN_HD View(const View<Mutable, Space>& other) requires(std::is_const_v<T>&& std::same_as<Mutable, Value>)
      : data_(other.data()), shape_(other.shape()), strides_(other.strides()) {}

  View(Tensor<Value, Space>& tensor) : View(tensor.view()) {}
  View(const Tensor<Value, Space>& tensor) requires std::is_const_v<T> : View(tensor.view()) {}
  View(const Tensor<Value, Space>&& temporary) = delete;

  ATTN_HD T* data() const { return data_; }
  ATTN_HD int rank() const { return shape_.rank(); }
  ATTN_HD const Shape& shape() const { return shape_; }
  ATTN_HD const Shape& strides() const { return strides_; }
  ATTN_HD std::int64_t extent(int axis) const { return shape_[axis]; }
  ATTN_HD std::int64_t stride(int axis) const { return strides_[axis]; }
  std::int64_t size() const { return detail::element_count(shape_); }

  /// False for a default-constructed view.
  ATTN_HD bool given() const { return rank() > 0; }

  /// The address of the first element under the leading indices: `at(b, h, t)` is a token's row.
  template <std::integral... Index>
  ATTN_HD T* at(Index... index) const {
    std::int64_t offset = 0;
    int axis = 0;
    ((offset += static_cast<std::int64_t>(index) * strides_[axis++]), ...);
    return data_ + offset;
  }

  /// One element. Indices are checked by `assert` alone. In device memory, only kernels may call it.
  template <std::integral... Index>
  ATTN_HD T& operator()(Index... index) const {
#if defined(__CUDACC__) && !defined(__CUDA_ARCH__)
    if constexpr (!std::same_as<Space, Host>) {
      detail::fail<Error>("view: the host read an element in device memory; expected attn::to_host first");
    }
#endif
    assert(contains(index...) && "attn: one index per axis, each within its extent");
    return *at(index...);
  }

  /// `count` entries of one axis, from `first`.
  View slice(int axis, std::int64_t first, std::int64_t count) const {
    check_axis("slice", axis);
    if (first < 0 || count < 0 || count > extent(axis) - first) {
      detail::fail<ShapeError>("slice: ", count, " entries from ", first, " do not lie within axis ", axis,
                               " of ", shape_);
    }
    View part = *this;
    part.shape_[axis] = count;
    if (data_ != nullptr && count > 0) part.data_ += first * stride(axis);
    return part;
  }

  /// Swaps two axes. `transposed(1, 2)` turns token-major [batch, tokens, heads, dim] into the library's
  /// order.
  View transposed(int first_axis, int second_axis) const {
    check_axis("transposed", first_axis);
    check_axis("transposed", second_axis);
    View swapped = *this;
    std::swap(swapped.shape_[first_axis], swapped.shape_[second_axis]);
    std::swap(swapped.strides_[first_axis], swapped.strides_[second_axis]);
    return swapped;
  }

  /// The same elements under another shape. The view must be contiguous.
  View reshaped(const Shape& shape) const {
    if (detail::element_count(shape) != size() || !contiguous()) {
      detail::fail<ShapeError>("reshaped: ", shape_, " with strides ", strides_, " cannot become ", shape,
                               "; expected contiguous memory and as many elements");
    }
    return {data_, shape};
  }

  /// True if the elements lie in row-major order without gaps.
  bool contiguous() const {
    const Shape dense = detail::row_major_strides(shape_);
    for (int axis = 0; axis < rank(); ++axis) {
      if (extent(axis) > 1 && stride(axis) != dense[axis]) return size() == 0;
    }
    return true;
  }

 private:
  template <class... Index>
  ATTN_HD bool contains(Index... index) const {
    int axis = 0;
    return static_cast<int>(sizeof...(Index)) == rank() &&
           ((static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(shape_[axis++])) && ...);
  }

  void check_axis(const char* operation, int axis) const {
    if (axis < 0 || axis >= rank()) detail::fail<ShapeError>(operation, ": ", shape_, " has no axis ", axis);
  }

  T* data_ = nullptr;
  Shape shape_;
  Shape strides_;
};

/// Wraps token-major memory, [batch, tokens, heads, dim] as `shape` gives it, as [batch, heads, tokens, dim].
template <class Space = Host, class T>
View<T, Space> token_major(T* data, const Shape& shape) {
  if (shape.rank() != 4) {
    detail::fail<ShapeError>("token_major: shape is ", shape, "; expected [batch, tokens, heads, dim]");
  }
  return View<T, Space>(data, shape).transposed(1, 2);
}

namespace detail {

/// Stops the host from calling a policy whose table is in device memory.
template <class Space>
ATTN_HD void check_readable([[maybe_unused]] const char* policy) {
#if defined(__CUDACC__) && !defined(__CUDA_ARCH__)
  if constexpr (!std::same_as<Space, Host>) {
    fail<Error>(policy,
                ": the host asked a policy whose table is in device memory; expected one made on the host");
  }
#endif
}

template <class Matrix>
concept StridedMatrix = requires(Matrix& matrix) {
  *matrix.data();
  matrix.rowStride();
  matrix.colStride();
};

/// Eigen's matrices and arrays own their memory; its maps and blocks do not.
template <class Matrix>
concept OwningMatrix = requires(std::remove_cvref_t<Matrix>& matrix) {
  matrix.conservativeResize(1, 1);
};

}  // namespace detail

/// Wraps an Eigen matrix, map or block of either storage order, one token a row, as [1, heads, tokens, dim].
/// The heads lie side by side along the columns.
template <detail::StridedMatrix Matrix>
auto from_matrix(Matrix&& matrix, std::int64_t heads = 1) {
  static_assert(std::is_lvalue_reference_v<Matrix> || !detail::OwningMatrix<Matrix>,
                "attn::from_matrix borrows memory: keep the matrix in a variable first");
  if (heads < 1 || matrix.cols() % heads != 0) {
    detail::fail<ShapeError>("from_matrix: ", matrix.cols(), " columns do not divide evenly among ", heads,
                             " heads");
  }
  const std::int64_t dim = matrix.cols() / heads;
  return View<std::remove_pointer_t<decltype(matrix.data())>>(
      matrix.data(), {1, heads, matrix.rows(), dim},
      {0, dim * matrix.colStride(), matrix.rowStride(), matrix.colStride()});
}

}  // namespace attn
