#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail {

template <class T>
struct SiteTableView {
  const T* data;
  std::int64_t strides[4];

  ATTN_HD ATTN_DETAIL_INLINE const T& operator[](Site s) const {
    return data[s.batch * strides[0] + s.head * strides[1] + s.q_index * strides[2] + s.k_index * strides[3]];
  }
};

/// A policy's tensor with an entry for each site, read by index. It broadcasts to [batch, heads, queries,
/// keys] as in NumPy. A tensor is owned, and shared by copies; a view is borrowed.
template <class T, class Space>
class SiteTable {
 public:
  /// `Stored` is `T`, or any byte-sized type if `T` is `unsigned char`.
  template <class Stored>
  explicit SiteTable(View<Stored, Space> view)
      : table_(static_cast<const T*>(static_cast<const void*>(view.data())), view.shape(), view.strides()),
        view_{table_.data(), {}} {
    for (int axis = 0; axis < table_.rank(); ++axis) {
      if (table_.extent(axis) > 1) view_.strides[axis + 4 - table_.rank()] = table_.stride(axis);
    }
  }

  template <class Stored>
  explicit SiteTable(Tensor<Stored, Space> tensor) : SiteTable(tensor.view()) {
    owner_ = std::make_shared<const Tensor<Stored, Space>>(std::move(tensor));
  }

  const Shape& shape() const { return table_.shape(); }

  /// Unchecked, for a policy that is called on the host without `bind`.
  ATTN_HD SiteTableView<T> view(const char* policy) const {
    check_readable<Space>(policy);
    return view_;
  }

  template <class B>
  SiteTableView<T> checked_view(const char* policy, const Problem& problem) const {
    static_assert(std::same_as<typename B::Space, Space>,
                  "attn: the policy's tensor is not in the backend's memory; use attn::to");
    const Shape full{problem.batch, problem.heads, problem.queries, problem.keys};
    bool fits = table_.given();
    for (int axis = 0; axis < table_.rank(); ++axis) {
      fits = fits && (table_.extent(axis) == 1 || table_.extent(axis) == full[axis + 4 - table_.rank()]);
    }
    if (!fits) {
      fail<ShapeError>(policy, ": the table is ", table_.shape(), "; expected it to broadcast to ", full,
                       ", which is [batch, heads, queries, keys]");
    }
    return view_;
  }

 private:
  std::shared_ptr<const void> owner_;
  View<const T, Space> table_;
  SiteTableView<T> view_;
};

}  // namespace attn::detail
