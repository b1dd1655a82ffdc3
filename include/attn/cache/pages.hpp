#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "attn/cache/page_checks.hpp"
#include "attn/cache/source.hpp"
#include "attn/cache/storage.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/tensor.hpp"

namespace attn {

/// Which pages hold each sequence's tokens. The tables are in the backend's memory.
template <class Space = Host>
struct Paging {
  /// Page numbers in time order: [batch, entries], or [batch, kv_heads, entries]. Token i lies in row
  /// i % page_size of the page at entry i / page_size. Entries that a length does not reach are never read.
  View<const std::int32_t, Space> table = {};

  /// Tokens held, the queries' own included: [batch] or [batch, kv_heads].
  View<const std::int32_t, Space> lengths = {};

  /// Each held token's place in the text, rising: [batch, tokens] or [batch, kv_heads, tokens]. By default it
  /// is i. A head's queries end at its last key.
  View<const std::int32_t, Space> positions = {};

  /// The keys have been through the spec's rotation, so only the queries are rotated.
  bool rotated = false;

  /// A bound on the lengths, which sizes `key_mass` and scratch memory. By default it is the longest length,
  /// or on a device all that the tables have room for.
  std::optional<std::int64_t> longest = {};
};

/// An engine's own paged keys and values, which stand in for k and v and are read where they lie.
///
/// Making one checks the tables. On the host a fault throws. On a device a small kernel checks them without
/// waiting, and a faulty head is not read and gives NaN.
///
/// Pitfall: it borrows the pages and the tables, but copies the lengths. Make another whenever a table
/// changes; the pages' contents may change freely.
template <Element T, class MemorySpace = Host>
class Pages {
 public:
  using Value = T;
  using Space = MemorySpace;

  /// `k` and `v` are [pages, kv_heads, page_size, dim] with any strides, and may overlap. `token_major` wraps
  /// [pages, page_size, kv_heads, dim].
  template <Backend B>
  Pages(const B& backend, View<const T, Space> k, View<const T, Space> v, const Paging<Space>& paging) {
    static_assert(std::same_as<typename B::Space, Space>,
                  "attn: the pages are not in the backend's memory; use attn::to");
    detail::check_page_rows(k.shape(), v.shape());
    detail::PageTables<Space> tables(k.shape(), paging.table, paging.lengths, paging.positions,
                                     paging.longest);
    if constexpr (std::same_as<Space, Host>) {
      const std::int32_t longest = detail::checked_longest(tables);
      if (!paging.longest) tables.room = longest;
    }
    counts_ = detail::unfilled<std::int32_t>(backend, tables.lengths.shape());
    ends_ = detail::unfilled<std::int32_t>(backend, tables.lengths.shape());
    detail::measure_heads(backend, tables, counts_.view(), ends_.view());
    source_ = {{.extents = {tables.lengths.extent(0), k.extent(1), tables.room, k.extent(3), v.extent(3)},
                .counts = {counts_.view()},
                .positions = {tables.positions},
                .ends = {ends_.view()},
                .encoding = {.rotation = paging.rotated ? detail::kCallersRotation : 0}},
               {k, v, {.table = tables.table, .page_size = tables.page_size}}};
  }

  /// The same tables over other memory of the same shape, such as another layer's. It checks no table again,
  /// and allocates nothing.
  Pages over(View<const T, Space> k, View<const T, Space> v) const {
    detail::check_shape("Pages::over", "k", k.shape(), source_.rows.keys.shape());
    detail::check_shape("Pages::over", "v", v.shape(), source_.rows.values.shape());
    Pages other = *this;
    other.source_.rows.keys = k;
    other.source_.rows.values = v;
    return other;
  }

  /// A tile source that lasts as long as this object or a copy of it.
  detail::CacheSource<T, Space> source() const { return source_; }

 private:
  detail::Column<std::int32_t, Space> counts_;
  detail::Column<std::int32_t, Space> ends_;
  detail::CacheSource<T, Space> source_;
};

template <Backend B, TensorLike K, TensorLike V>
Pages(const B&, const K&, const V&, const Paging<typename K::Space>&)
    -> Pages<typename K::Value, typename K::Space>;

}  // namespace attn
