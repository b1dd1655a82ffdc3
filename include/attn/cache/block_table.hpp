#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "attn/cache/page_store.hpp"
#include "attn/cache/storage.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"

namespace attn::detail {

struct TableEntry {
  std::int64_t cell;
  std::int32_t page;
};

struct WriteEntry {
  const TableEntry* entries;
  std::int32_t* table;

  ATTN_HD void operator()(std::int64_t i) const { table[entries[i].cell] = entries[i].page; }
};

/// The pages of each KV head of a cache, in order. It holds one reference to each.
///
/// A cache and its snapshots share a table while it only grows. Any other change goes to a successor, and the
/// old table lives on, with its pages, for as long as a snapshot wants it back. A page that only such
/// predecessors hold too is still the cache's own, and stands at the same place in all of them.
template <class Space>
class BlockTable {
 public:
  using Store = PageStore<Space>;

  /// `shape` is [batch, kv_heads, the most pages that a head can have].
  BlockTable(std::shared_ptr<Store> store, const Shape& shape, Space space)
      : store_(std::move(store)), space_(space), pages_(shape), lengths_({shape[0] * shape[1]}) {}

  BlockTable(const BlockTable&) = delete;
  BlockTable& operator=(const BlockTable&) = delete;

  ~BlockTable() {
    order_after_own_work();
    for (std::int64_t head = heads(); head > 0;) trim(--head, 0);
  }

  /// An empty table that takes the place of `table`.
  static std::shared_ptr<BlockTable> successor(const std::shared_ptr<BlockTable>& table, std::int64_t width) {
    auto next = table->blank(width);
    for (const auto& earlier : table->predecessors_) {
      if (!earlier.expired()) next->predecessors_.push_back(earlier);
    }
    next->predecessors_.push_back(table);
    return next;
  }

  /// An empty table for another cache.
  std::shared_ptr<BlockTable> blank(std::int64_t width) const {
    return std::make_shared<BlockTable>(store_, Shape{pages_.extent(0), pages_.extent(1), width}, space_);
  }

  const std::shared_ptr<Store>& store() const { return store_; }
  Space space() const { return space_; }
  std::int64_t heads() const { return lengths_.size(); }
  std::int64_t width() const { return pages_.extent(2); }
  std::int64_t length(std::int64_t head) const { return lengths_(head); }
  std::int32_t page(std::int64_t head, std::int64_t place) const { return pages_.data()[cell(head, place)]; }
  std::int64_t bytes() const { return static_cast<std::int64_t>(pages_.bytes() + lengths_.bytes()); }

  /// As of the last `publish`.
  View<const std::int32_t, Space> view() const {
    if constexpr (kOnHost) {
      return pages_;
    } else {
      return on_device_;
    }
  }

  void hand_over(Space space) {
    space_ = space;
    on_device_.hand_over(space);
  }

  /// Takes over a reference to `page`.
  void push(std::int64_t head, std::int32_t page) { pages_.data()[cell(head, lengths_(head)++)] = page; }

  /// Gives a head the first `count` pages that it has in `other`.
  void share(const BlockTable& other, std::int64_t head, std::int64_t count) {
    for (std::int64_t place = 0; place < count; ++place) push(head, store_->share(other.page(head, place)));
  }

  /// Puts a copy in the place of a page.
  void unshare(std::int64_t head, std::int64_t place) {
    const std::int32_t shared = std::exchange(pages_.data()[cell(head, place)], store_->take());
    store_->release(shared);
    store_->copy_page(page(head, place), *store_, shared);
  }

  void trim(std::int64_t head, std::int64_t count) noexcept {
    while (length(head) > count) store_->release(page(head, --lengths_(head)));
  }

  /// Lets kernels see the table. Only its first publication uploads all of it; each later one uploads the
  /// pages beyond the first `known(head)`.
  template <class B, class Known>
  void publish([[maybe_unused]] const B& backend, [[maybe_unused]] const Known& known) {
    if constexpr (!kOnHost) {
      if (!on_device_.given()) return publish(backend);
      std::vector<TableEntry> entries;
      for (std::int64_t head = 0; head < heads(); ++head) {
        for (std::int64_t place = known(head); place < length(head); ++place)
          entries.push_back({cell(head, place), page(head, place)});
      }
      if (entries.empty()) return;
      const auto tables = lender(backend);
      backend.for_each(static_cast<std::int64_t>(entries.size()), 1,
                       WriteEntry{lend(tables, entries), on_device_.data()});
    }
  }

  template <class B>
  void publish([[maybe_unused]] const B& backend) {
    if constexpr (!kOnHost) on_device_ = upload(backend, read_only(pages_));
  }

  /// Whether another cache, or a snapshot of one, holds a page too.
  bool is_shared(std::int64_t head, std::int64_t place) const {
    std::int32_t own = 1;
    for_each_holder(head, place, [&own](BlockTable& /*earlier*/) { ++own; });
    return store_->holders(page(head, place)) > own;
  }

  /// Makes room for `remember`, which then cannot fail.
  void expect_originals() {
    originals_.resize(static_cast<std::size_t>(pages_.size()));
    for (const auto& weak : predecessors_) {
      if (const auto earlier = weak.lock())
        earlier->originals_.resize(static_cast<std::size_t>(earlier->pages_.size()));
    }
  }

  /// Tells this table and its predecessors where the contents of an overwritten page went. One that has been
  /// told already keeps the older contents.
  void remember(std::int64_t head, std::int64_t place, const std::shared_ptr<Store>& spill,
                std::int32_t spilled) noexcept {
    const auto tell = [&](BlockTable& table) {
      Original& original = table.originals_[static_cast<std::size_t>(table.cell(head, place))];
      if (!original.store) original = {spill, spilled};
    };
    tell(*this);
    for_each_holder(head, place, tell);
  }

  /// Whether rolling back would write to a page, which no other cache may then share.
  bool may_be_restored(std::int64_t head, std::int64_t place) const {
    bool is_awaited = false;
    for_each_holder(head, place, [&](BlockTable& earlier) {
      const auto at = static_cast<std::size_t>(earlier.cell(head, place));
      is_awaited = is_awaited || (at < earlier.originals_.size() && earlier.originals_[at].store);
    });
    return is_awaited;
  }

  /// Puts back the pages that successors overwrote.
  void restore() noexcept {
    try {
      store_->hand_over(space_);
      for (std::size_t at = 0; at < originals_.size(); ++at) {
        const Original& original = originals_[at];
        if (!original.store) continue;
        original.store->hand_over(space_);
        store_->copy_page(pages_.data()[at], *original.store, original.page);
      }
    } catch (const Error&) {  // a device that refuses a copy fails every later call too
    }
    originals_ = std::vector<Original>();
  }

 private:
  static constexpr bool kOnHost = std::same_as<Space, Host>;

  struct Original {
    std::shared_ptr<Store> store;
    std::int32_t page = 0;
  };

  std::int64_t cell(std::int64_t head, std::int64_t place) const { return head * width() + place; }

  /// Visits the predecessors that hold a page too.
  template <class Visit>
  void for_each_holder(std::int64_t head, std::int64_t place, const Visit& visit) const {
    for (const auto& weak : predecessors_) {
      const auto earlier = weak.lock();
      if (earlier && place < earlier->length(head) && earlier->page(head, place) == page(head, place))
        visit(*earlier);
    }
  }

  /// Kernels on this table's stream may still be reading the pages that it is about to free.
  void order_after_own_work() noexcept {
    try {
      store_->hand_over(space_);
    } catch (const Error&) {  // the stream's next user meets the same failure
    }
  }

  std::shared_ptr<Store> store_;
  Space space_;
  Tensor<std::int32_t> pages_;
  Tensor<std::int32_t> lengths_;
  Tensor<std::int32_t, Space> on_device_;
  std::vector<std::weak_ptr<BlockTable>> predecessors_;
  std::vector<Original> originals_;  ///< by cell; empty unless a successor overwrote a page
};

}  // namespace attn::detail
