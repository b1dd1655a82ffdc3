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
    // What is bound to fail should fail here, not in the middle of a text.
    const std::int64_t most = budget_.tokens(detail::kPositionLimit);
    detail::check_budget("cache", detail::kPositionLimit, most, detail::protection(scorer_, most));
    if (evicts_first() && (this->needs().mass || this->needs().queries > 0)) {
      detail::fail<ArgumentError>(
          "cache: the scorer has evicts_first() and needs mass or queries, which a token "
          "has only after it attends; expected one of the two");
    }
  }

  /// The layer calls this between appending `tokens` tokens and attending.
  template <class B, class S>
  void before_attending(const B& backend, const S& spec, std::int64_t tokens) {
    if (evicts_first() && tokens == 1 && this->settled_budget() > 0) {
      evict(backend, spec, storage(), scorer_, Count{this->settled_budget()}, schedule_.layer);
    }
  }

  /// The layer calls this last.
  template <class B, class S>
  void after_attending(const B& backend, const S& spec) {
    const std::int64_t settled = this->settled_budget();
    if (this->size() == 0 || (settled > 0 && schedule_.when == When::Once)) return;
    const Count count{settled > 0 ? settled : budget_.tokens(this->size())};
    evict(backend, spec, storage(), scorer_, count, schedule_.layer);
    if (schedule_.when == When::Once) this->narrow({.within_cache = this->needs().within_cache});
    this->settle_budget(count.count);
  }

 private:
  Cache& storage() { return *this; }

  bool evicts_first() const {
    if constexpr (requires { scorer_.evicts_first(); }) {
      return schedule_.when == When::Always && scorer_.evicts_first();
    } else {
      return false;
    }
  }

  Scorer scorer_;
  Limit budget_;
  Schedule schedule_;
};

}  // namespace attn::select
