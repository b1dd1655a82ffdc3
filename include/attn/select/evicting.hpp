#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "attn/select/budget.hpp"
#include "attn/select/evict.hpp"

namespace attn::select {

enum class When : std::uint8_t {
  Once,    ///< after the first call, the prefill; the cache then grows
  Always,  ///< after every call, for chunked prefill and endless decoding. The first call turns a share into
           ///< a count
};

struct Schedule {
  When when = When::Once;
  std::optional<std::int32_t> layer = {};  ///< the layer's place in its model, for scorers that read it
};

/// A cache that carries its scorer and budget, so that a layer evicts it. `Attention::cache` makes one.
template <class Cache, class Scorer, Budget Limit>
class Evicting : public Cache {
 public:
  Evicting(Cache cache, Scorer scorer, Limit budget, Schedule schedule)
      : Cache(std::move(cache)), scorer_(std::move(scorer)), budget_(std::move(budget)), schedule_(schedule) {
    budget_.tokens(0);  // a bad budget should fail here, not after a prefill
  }

  /// The layer calls this between appending `tokens` tokens and attending.
  template <class B, class S>
  void before_attending(const B& backend, const S& spec, std::int64_t tokens) {
    if constexpr (requires { scorer_.evicts_first(); }) {
      if (scorer_.evicts_first() && tokens == 1 && count_ && schedule_.when == When::Always) {
        evict(backend, spec, storage(), scorer_, *count_, schedule_.layer);
      }
    }
  }

  /// The layer calls this last.
  template <class B, class S>
  void after_attending(const B& backend, const S& spec) {
    if (this->size() == 0 || (count_ && schedule_.when == When::Once)) return;
    const Count count = count_.value_or(Count{budget_.tokens(this->size())});
    evict(backend, spec, storage(), scorer_, count, schedule_.layer);
    if (schedule_.when == When::Once) this->narrow({.within_cache = this->needs().within_cache});
    count_ = count;
  }

 private:
  Cache& storage() { return *this; }

  Scorer scorer_;
  Limit budget_;
  Schedule schedule_;
  std::optional<Count> count_;  ///< the budget as the first eviction settled it
};

}  // namespace attn::select
