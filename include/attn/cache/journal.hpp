#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "attn/cache/storage.hpp"
#include "attn/core/transfer.hpp"

namespace attn::detail {

/// Remembers the rows that storage overwrites, for as long as a snapshot might want them back. A copy holds
/// the chain of entries from its own time on, so entries die with the last snapshot that is older.
template <class E, class Space>
class Journal {
 public:
  /// Call it before overwriting row `slot` of each head of `rows`, [batch, kv_heads, slots, width].
  template <class B>
  void save(const B& backend, const Column<E, Space>& rows, std::int64_t slot) {
    if (!rows.given()) return;
    auto next = std::make_shared<Entry>();
    latest_->old = cast<E>(backend, rows.view().slice(2, slot, 1));
    latest_->rows = rows;
    latest_->slot = slot;
    latest_->space = backend.space();
    latest_->next = next;
    next->previous = latest_.get();
    latest_ = std::move(next);
  }

  /// Puts back all that was overwritten since this copy was made.
  void undo() const noexcept {
    Entry* entry = latest_.get();
    while (entry->next) entry = entry->next.get();
    while (entry != latest_.get()) {
      entry = entry->previous;
      entry->put_back();
    }
  }

 private:
  struct Entry {
    Entry() = default;
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    /// A loop, since recursion would overflow the stack on a long chain.
    ~Entry() {
      while (next && next.use_count() == 1) next = std::exchange(next->next, nullptr);
    }

    void put_back() noexcept {
      const View<E, Space> to = rows.view();
      const std::int64_t width = to.extent(3);
      try {
        for (std::int64_t head = 0; head < to.extent(0) * to.extent(1); ++head) {
          space.copy(to.data() + (head * to.extent(2) + slot) * width, old.data() + head * width,
                     static_cast<std::size_t>(width) * sizeof(E));
        }
      } catch (const Error&) {  // a device that refuses a copy fails every later call too
      }
      rows = {};
      old = {};
      next = nullptr;
    }

    Column<E, Space> rows;
    Tensor<E, Space> old;
    std::int64_t slot = 0;
    Space space;
    std::shared_ptr<Entry> next;
    Entry* previous = nullptr;
  };

  std::shared_ptr<Entry> latest_ = std::make_shared<Entry>();  ///< still blank
};

}  // namespace attn::detail
