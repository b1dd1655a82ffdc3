#pragma once

#include <concepts>
#include <utility>

#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"
#include "attn/core/site_table.hpp"
#include "attn/core/tensor.hpp"

namespace attn {

namespace detail {

struct ExplicitView {
  SiteTableView<unsigned char> table;

  ATTN_HD ATTN_DETAIL_INLINE bool operator()(Site site) const { return table[site] != 0; }
};

}  // namespace detail

namespace mask {

/// PyTorch's boolean `attn_mask`: a table of `bool` or bytes in the backend's memory, where true keeps the
/// key.
///
/// Formula: visible when table[batch][head][q_index][k_index]. It broadcasts as in NumPy.
///
/// Pitfall: it reads indices, so it belongs to one call's queries and keys. As in PyTorch, the first of three
/// axes is the heads. It skips tiles only after `mask::scan`.
template <class Space = Host>
class Explicit {
 public:
  /// Borrows the table, which must outlive every call.
  template <class T>
  explicit Explicit(View<T, Space> table) : table_(table) {
    check_element<T>();
  }

  /// Owns the table. Copies of the mask share it.
  template <class T>
  explicit Explicit(Tensor<T, Space> table) : table_(std::move(table)) {
    check_element<T>();
  }

  ATTN_HD bool operator()(Site site) const {
    return detail::ExplicitView{table_.view("mask::Explicit")}(site);
  }

  template <class B>
  detail::ExplicitView bind(const B& /*backend*/, const Problem& problem) const {
    return detail::ExplicitView{table_.template checked_view<B>("mask::Explicit", problem)};
  }

 private:
  template <class T>
  static void check_element() {
    static_assert(
        std::integral<T> && sizeof(T) == 1,
        "attn: mask::Explicit takes bool or std::uint8_t. A mask that is added goes in score::Bias");
  }

  detail::SiteTable<unsigned char, Space> table_;
};

}  // namespace mask
}  // namespace attn
