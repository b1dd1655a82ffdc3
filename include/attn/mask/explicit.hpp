#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/core/tensor.hpp"
#include "attn/mask/detail/checks.hpp"

namespace attn {

namespace detail {

struct ExplicitView {
  const unsigned char* table;
  std::int64_t strides[4];  ///< 0 along an axis that is broadcast

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site s) const {
    return table[s.batch * strides[0] + s.head * strides[1] + s.q_index * strides[2] +
                 s.k_index * strides[3]] != 0;
  }
};

}  // namespace detail

namespace mask {

/// PyTorch's boolean `attn_mask`: a table of `bool` or bytes in the backend's memory, where true keeps the
/// key.
///
/// Formula: visible when table[batch][head][q_index][k_index]. The first two axes may be missing, and the
/// first three may be 1.
///
/// Pitfall: it reads indices, so it belongs to one call's queries and keys. As in PyTorch, the first of three
/// axes is the heads. It skips tiles only after `mask::scan`.
template <class Space = Host>
class Explicit {
 public:
  /// Borrows the table, which must outlive every call.
  template <class T>
  explicit Explicit(View<T, Space> table) : shape_(table.shape()), view_(view_of(table)) {}

  /// Owns the table. Copies of the mask share it.
  template <class T>
  explicit Explicit(Tensor<T, Space> table)
      : shape_(table.shape()),
        view_(view_of(table.view())),
        owner_(std::make_shared<const Tensor<T, Space>>(std::move(table))) {}

  ATTN_HD bool operator()(Site site) const {
    detail::check_mask_is_readable<Space>("mask::Explicit");
    return view_(site);
  }

  template <class B>
  detail::ExplicitView bind(const B& /*backend*/, const Problem& problem) const {
    static_assert(std::same_as<Space, typename B::Space>,
                  "attn: mask::Explicit's table is not in the backend's memory; use attn::to");
    const Shape full{problem.batch, problem.heads, problem.queries, problem.keys};
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      const int target = axis + 4 - shape_.rank();
      if (shape_[axis] != full[target] && (shape_[axis] != 1 || target == 3)) {
        detail::fail<ShapeError>("mask::Explicit: the table is ", shape_, "; expected it to broadcast to ",
                                 full, ", which is [batch, heads, queries, keys], with every key");
      }
    }
    return view_;
  }

 private:
  template <class T>
  static detail::ExplicitView view_of(View<T, Space> table) {
    static_assert(
        std::integral<T> && sizeof(T) == 1,
        "attn: mask::Explicit takes bool or std::uint8_t. A mask that is added goes in score::Bias");
    if (table.rank() < 2) {
      detail::fail<ShapeError>("mask::Explicit: the table is ", table.shape(),
                               "; expected [queries, keys], with heads, or batch and heads, in front");
    }
    detail::ExplicitView view{reinterpret_cast<const unsigned char*>(table.data()), {}};
    for (int axis = 0; axis < table.rank(); ++axis) {
      if (table.extent(axis) > 1) view.strides[axis + 4 - table.rank()] = table.stride(axis);
    }
    return view;
  }

  Shape shape_;
  detail::ExplicitView view_;
  std::shared_ptr<const void> owner_;
};

}  // namespace mask
}  // namespace attn
