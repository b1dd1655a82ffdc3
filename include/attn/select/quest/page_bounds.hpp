#pragma once

#include <cmath>
#include <cstdint>

#include "attn/cache/counts.hpp"
#include "attn/cache/storage.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"

namespace attn::detail {

/// How many of a head's pages come before its newest. They are full, and only they need bounds.
ATTN_HD inline std::int64_t older_pages(std::int64_t tokens, std::int64_t page) {
  return tokens > 0 ? (tokens - 1) / page : 0;
}

template <class Source>
struct BoundPage {
  using T = typename Source::Value;

  static constexpr int kChannels = 16;  ///< a fixed count lets -O2 vectorise

  Source source;
  View<T, typename Source::Space> bounds;
  std::int32_t page;
  std::int64_t added;  ///< tokens that each head gained since the bounds were last right
  std::int64_t pages_per_head;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const Place at = place_of(row, bounds.extent(1), pages_per_head);
    const Head head{at.batch, at.head};
    const std::int64_t number = older_pages(source.count(head) - added, page) + at.token;
    if (number >= older_pages(source.count(head), page)) return;
    const std::int64_t dim = bounds.extent(3) / 2;
    std::int32_t c = lane.first;
    if constexpr (Source::Space::kRowLanes == 1) {
      for (; c + kChannels <= dim; c += kChannels) bound<kChannels>(head, number, c);
    }
    for (; c < dim; c += lane.step) bound<1>(head, number, c);
  }

  /// `Count` channels of one page, from `first`.
  template <int Count>
  ATTN_HD void bound(Head head, std::int64_t number, std::int32_t first) const {
    Real<T> least[Count];
    Real<T> most[Count];
    for (int c = 0; c < Count; ++c) {
      least[c] = kInfinity<Real<T>>;
      most[c] = -kInfinity<Real<T>>;
    }
    for (std::int32_t i = 0; i < page; ++i) {
      const auto index = static_cast<std::int32_t>(number * page + i);
      Real<T> key[Count];
      if (const T* const stored = stored_key(head, index)) {
        for (int c = 0; c < Count; ++c) key[c] = convert<Real<T>>((stored + first)[c]);
      } else {
        for (int c = 0; c < Count; ++c) key[c] = source.key(head, index, first + c);
      }
      for (int c = 0; c < Count; ++c) {
        least[c] = math::select(key[c] < least[c], key[c], least[c]);
        most[c] = math::select(key[c] > most[c], key[c], most[c]);
        // A NaN stays, so that its page is read and the output shows it.
        most[c] = math::select(std::isnan(key[c]), key[c], most[c]);
      }
    }
    T* const row = bounds.at(head.batch, head.kv_head, number, first);
    for (int c = 0; c < Count; ++c) {
      row[c] = convert<T>(least[c]);
      row[bounds.extent(3) / 2 + c] = convert<T>(most[c]);
    }
  }

  ATTN_HD const T* stored_key([[maybe_unused]] Head head, [[maybe_unused]] std::int32_t index) const {
    if constexpr (requires { source.key_row(head, index); }) {
      return source.key_row(head, index);
    } else {
      return nullptr;
    }
  }
};

/// Each page's channel minima and then maxima. Copies share the table, and no change touches a page that an
/// earlier copy holds.
template <class T, class Space>
class PageBounds {
 public:
  PageBounds() = default;
  explicit PageBounds(std::int64_t page) : page_(page) {}

  /// [batch, kv_heads, room for pages, 2 * dim]
  View<const T, Space> view() const { return table_.view(); }

  CacheBytes bytes() const {
    const std::int64_t used = pages_ * table_.view().extent(3) * std::int64_t{sizeof(T)};
    return {0, used, table_.bytes() - used};
  }

  PageBounds clone() const {
    PageBounds own = *this;
    own.table_ = table_.clone();
    return own;
  }

  /// Takes in the latest `added` tokens of each head. It reads a page's keys once, when the next one begins.
  template <class B, class Source>
  void extend(const B& backend, const Source& source, const Counts<Space>& held, std::int64_t added) {
    std::int64_t pages = 0;
    for (std::int64_t head = 0; head < held.heads(); ++head) pages += older_pages(held[head], page_);
    if (pages == pages_) return;
    table_.hand_over(backend.space());
    const std::int64_t room = table_.view().extent(2);
    const std::int64_t needed = older_pages(held.most(), page_);
    const std::int64_t dim = source.shape().dim;
    if (needed > room)
      table_ =
          table_.extended(backend, room, {held.batch(), held.kv_heads(), grown(room, needed, true), 2 * dim});
    const std::int64_t per_head = smaller(ceil_div(added, page_), needed);
    for_each_row(backend, held.heads() * per_head, page_ * dim,
                 BoundPage<Source>{source, table_.view(), static_cast<std::int32_t>(page_), added, per_head});
    pages_ = pages;
  }

 private:
  Column<T, Space> table_;
  std::int64_t page_ = 1;
  std::int64_t pages_ = 0;  ///< of all heads
};

}  // namespace attn::detail
