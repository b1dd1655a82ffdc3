#pragma once

#include <concepts>
#include <cstdint>

#include "attn/library.hpp"

/// A tile source as a user would write one: scattered pages, ragged heads, and one latent row for each token,
/// whose first channels are also its value. `Stored` is `T` itself, read in place, or INT8 with a scale per
/// token.
template <class Stored, class T, class MemorySpace = attn::Host>
struct Pages {
  using Value = T;
  using Space = MemorySpace;
  static constexpr bool kQuantised = std::same_as<Stored, std::int8_t>;

  attn::View<const Stored, Space> rows;             ///< [slots, dim]
  attn::View<const float, Space> scales;            ///< [slots]
  attn::View<const std::int32_t, Space> positions;  ///< [slots]
  attn::View<const std::int32_t, Space> table;      ///< [batch, kv_heads, pages]
  attn::View<const std::int32_t, Space> counts;     ///< [batch, kv_heads]
  std::int32_t page_size;
  attn::SourceShape extents;

  attn::SourceShape shape() const { return extents; }
  ATTN_HD std::int32_t count(attn::Head head) const { return counts(head.batch, head.kv_head); }
  ATTN_HD std::int32_t position(attn::Head head, std::int32_t index) const {
    return positions(slot(head, index));
  }

  ATTN_HD float key(attn::Head head, std::int32_t index, std::int32_t channel) const {
    const auto stored = static_cast<float>(rows(slot(head, index), channel));
    return kQuantised ? stored * scales(slot(head, index)) : stored;
  }

  ATTN_HD float value(attn::Head head, std::int32_t index, std::int32_t channel) const {
    return key(head, index, channel);
  }

  ATTN_HD const T* key_row(attn::Head head, std::int32_t index) const requires(!kQuantised) {
    return rows.at(slot(head, index));
  }
  ATTN_HD const T* value_row(attn::Head head, std::int32_t index) const requires(!kQuantised) {
    return key_row(head, index);
  }

  ATTN_HD std::int32_t slot(attn::Head head, std::int32_t index) const {
    return table(head.batch, head.kv_head, index / page_size) * page_size + index % page_size;
  }
};
