#pragma once

#include <cstdint>
#include <utility>

#include "attn/cache/undo_both.hpp"
#include "attn/select/evicting.hpp"
#include "attn/select/quest.hpp"

namespace attn::select {

/// A cache that carries its `QuestPages`, so that a layer reads it by Quest. `Attention::cache` makes one.
template <class Cache>
class QuestCache : public Cache {
 public:
  using Pages = QuestPages<typename Cache::Value, typename Cache::Space>;

  template <Backend B>
  QuestCache(const B& backend, Cache cache, const Quest& quest, const AnyBudget& budget,
             const Schedule& schedule = {})
      : Cache(std::move(cache)), quest_(quest), budget_(budget), schedule_(schedule) {
    // What is bound to fail should fail here, not in the middle of a text.
    static_cast<void>(Pages(backend, storage(), quest_, budget_.settled(1), schedule_.layer));
  }

  const Pages& pages() const { return pages_; }
  Pages& pages() { return pages_; }

  CacheBytes bytes() const {
    CacheBytes all = Cache::bytes();
    return all += pages_.bytes();
  }

  auto transaction() { return detail::UndoBoth{Cache::transaction(), pages_.transaction()}; }

  // The rest is for the library's own use.

  Cache& storage() { return *this; }

  /// The layer calls this last. The prompt's end switches Quest on, and turns a share into a count.
  template <class B>
  void settle(const B& backend) {
    const std::int64_t length = this->seen() - this->first_position();
    if (pages_.pages_read() == 0 && this->size() > 0 && length >= schedule_.prompt_tokens)
      pages_ = Pages(backend, storage(), quest_, budget_, schedule_.layer);
  }

  /// Only a `Batch` calls this, and it would read everything.
  template <class B, class S>
  void before_attending(const B& /*backend*/, const S& /*spec*/, std::int64_t /*tokens*/) {
    static_assert(sizeof(B) == 0, "attn: a Batch cannot be read by Quest; give the layer this cache alone");
  }

 private:
  Quest quest_;
  AnyBudget budget_;
  Schedule schedule_;
  Pages pages_;
};

}  // namespace attn::select
