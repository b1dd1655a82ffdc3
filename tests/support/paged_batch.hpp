#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "attn/library.hpp"
#include "attn/reference/reference.hpp"
#include "support/tensors.hpp"

namespace engine {

inline constexpr std::int64_t kHeads = 4;
inline constexpr std::int64_t kKvHeads = 2;
inline constexpr std::int64_t kDim = 16;
inline constexpr std::int64_t kValueDim = 8;

inline attn::position::Rope rope() { return attn::position::Rope{{.dim = kDim, .base = 100}}; }

struct Layout {
  std::int64_t page_size = 16;
  bool token_major = false;
  bool by_head = false;  ///< each head has its own table, length and positions, with gaps
  bool rotated = false;
  bool values_in_keys = false;
};

struct Sequence {
  std::int32_t queries;
  std::int32_t keys;
};

/// A batch as plain tensors, and the same scattered over pages. All that is unused holds NaN or -1.
struct PagedBatch {
  using Table = attn::Tensor<std::int32_t>;

  Layout layout;
  std::int64_t batch;
  std::int64_t most = 0;
  Table starts, lengths, positions, table;
  attn::Tensor<float> q, k, v, k_pages, v_pages;

  PagedBatch(const std::vector<Sequence>& sequences, const Layout& chosen)
      : layout(chosen),
        batch(static_cast<std::int64_t>(sequences.size())),
        starts({batch + 1}),
        lengths({batch, kKvHeads}) {
    std::int64_t b = 0;
    for (const Sequence& sequence : sequences) {
      starts(b + 1) = starts(b) + sequence.queries;
      lengths(b, 0) = layout.by_head ? (sequence.keys + sequence.queries) / 2 : sequence.keys;
      lengths(b++, 1) = sequence.keys;
      most = std::max<std::int64_t>(most, sequence.keys);
    }
    q = noise({starts(batch), kHeads, kDim}, 1);
    k = noise({batch, kKvHeads, most, kDim}, 2);
    v = layout.values_in_keys ? attn::to_host(k.view().slice(3, 0, kValueDim))
                              : noise({batch, kKvHeads, most, kValueDim}, 3);
    number_tokens();
    scatter();
  }

  template <class T, class Space>
  attn::View<T, Space> in_order(attn::View<T, Space> pages) const {
    return layout.token_major ? pages.transposed(1, 2) : pages;
  }

  /// One sequence's part of something packed, as [1, heads, queries, ...].
  attn::Tensor<float> of_sequence(attn::View<const float> packed, std::int64_t b) const {
    const auto own = attn::to_host(packed.slice(0, starts(b), starts(b + 1) - starts(b)).transposed(0, 1));
    attn::Shape shape{1, own.extent(0), own.extent(1)};
    if (own.rank() == 3) shape.push_back(own.extent(2));
    return attn::to_host(own.view().reshaped(shape));
  }

  /// Where one sequence's queries stand: [1, heads, queries].
  Table query_positions(std::int64_t b) const {
    const std::int32_t queries = starts(b + 1) - starts(b);
    Table result({1, kHeads, queries});
    for (std::int64_t head = 0; head < kHeads; ++head) {
      const std::int64_t h = head / (kHeads / kKvHeads);
      const std::int32_t end = lengths(b, h) == 0 ? 0 : positions(b, h, lengths(b, h) - 1) + 1;
      for (std::int32_t i = 0; i < queries; ++i) result(0, head, i) = end - queries + i;
    }
    return result;
  }

 private:
  void number_tokens() {
    positions = Table({batch, kKvHeads, most});
    for (std::int64_t head = 0; head < lengths.size(); ++head) {
      for (std::int32_t i = 0; i < most; ++i) {
        const std::int32_t gaps = layout.by_head ? i / 3 + static_cast<std::int32_t>(head) : 0;
        positions.data()[head * most + i] = i < lengths.data()[head] ? i + gaps : 0;
      }
    }
  }

  void scatter() {
    const std::int64_t size = layout.page_size;
    const std::int64_t entries = most / size + 2;
    const std::int64_t tables = layout.by_head ? kKvHeads : 1;
    const std::int64_t pages = batch * tables * entries;
    const auto pool = [&](std::int64_t dim) {
      return layout.token_major ? filled({pages, size, kKvHeads, dim}, kNan)
                                : filled({pages, kKvHeads, size, dim}, kNan);
    };
    k_pages = pool(kDim);
    v_pages = pool(kValueDim);
    table = filled<std::int32_t>({batch, tables, entries}, -1);
    const auto stored = layout.rotated ? attn::encode(attn::Reference{}, rope(), k, positions) : k;
    for (std::int64_t head = 0; head < lengths.size(); ++head) {
      const std::int64_t b = head / kKvHeads;
      const std::int64_t h = head % kKvHeads;
      for (std::int64_t i = 0; i < lengths(b, h); ++i) {
        const std::int64_t page = pages - 1 - (i / size * batch + b) * tables - h % tables;
        table(b, h % tables, i / size) = static_cast<std::int32_t>(page);
        std::copy_n(&stored(b, h, i, 0), kDim, in_order(k_pages.view()).at(page, h, i % size));
        std::copy_n(&v(b, h, i, 0), kValueDim, in_order(v_pages.view()).at(page, h, i % size));
      }
    }
  }
};

/// A batch in a backend's memory.
template <class B>
struct Resident {
  using Space = typename B::Space;

  B backend;
  const PagedBatch& host;
  attn::Tensor<float, Space> q = attn::to(backend, host.q);
  attn::Tensor<float, Space> k = attn::to(backend, host.k_pages);
  attn::Tensor<float, Space> v = attn::to(backend, host.v_pages);
  attn::Tensor<std::int32_t, Space> table = attn::to(backend, host.table);
  attn::Tensor<std::int32_t, Space> lengths = attn::to(backend, host.lengths);
  attn::Tensor<std::int32_t, Space> positions = attn::to(backend, host.positions);

  attn::PackedQueries<float, Space> queries() const { return attn::PackedQueries{q, host.starts}; }

  attn::Paging<Space> paging() const {
    if (host.layout.by_head) return {table, lengths, positions, host.layout.rotated, host.most};
    return {.table = table.view().reshaped({host.batch, table.extent(2)}),
            .lengths = {lengths.data(), {host.batch}, {kKvHeads}},
            .rotated = host.layout.rotated,
            .longest = host.most};
  }

  attn::Pages<float, Space> pages(const attn::Paging<Space>& given) const {
    const auto keys = host.in_order(k.view());
    const auto values = host.layout.values_in_keys ? keys.slice(3, 0, kValueDim) : host.in_order(v.view());
    return attn::Pages(backend, keys, values, given);
  }
  attn::Pages<float, Space> pages() const { return pages(paging()); }
};

}  // namespace engine
