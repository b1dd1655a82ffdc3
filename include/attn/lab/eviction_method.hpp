#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/contest.hpp"
#include "attn/lab/decoder.hpp"

namespace attn::lab {

/// A named scorer with its type erased, so that a list of them can be chosen at run time.
template <Backend B = Cpu>
class EvictionMethod {
 public:
  using Cache = typename Decoder<B>::Cache;

  /// A scorer with a member `seed` gets a fresh draw for each sample.
  template <class Scorer>
  EvictionMethod(std::string name, Scorer scorer, std::vector<Setting> settings = {}, bool is_control = false)
      : info_{std::move(name), std::move(settings), is_control, requires {scorer.seed;
}
}  // namespace attn::lab
, needs_(select::needs_of(scorer)),
    protect_([scorer](std::int64_t budget) { return attn::detail::protection(scorer, budget); }),
    evict_([scorer](const Decoder<B>& model, Cache& cache, std::int64_t kept, std::uint64_t sample) {
      Scorer drawn = scorer;
      if constexpr (requires { drawn.seed = sample; }) {
        drawn.seed = static_cast<decltype(drawn.seed)>(attn::detail::hash(drawn.seed, sample));
      }
      model.evict(cache, drawn, select::Count{kept});
    }) {}

const std::string& name() const { return info_.name; }
const MethodInfo& info() const { return info_; }
const Needs& needs() const { return needs_; }

/// Throws if this share of the tokens cannot hold those that the method protects.
void check(std::int64_t tokens, double keep) const {
  const std::int64_t budget = select::Share{keep}.tokens(tokens);
  attn::detail::check_budget(detail::join(name(), " at keep ", keep).c_str(), tokens, budget,
                             protect_(budget));
}

void evict(const Decoder<B>& model, Cache& cache, std::int64_t kept, std::uint64_t sample) const {
  evict_(model, cache, kept, sample);
}

private:
MethodInfo info_;
Needs needs_;
std::function<select::Protected(std::int64_t)> protect_;
std::function<void(const Decoder<B>&, Cache&, std::int64_t, std::uint64_t)> evict_;
}
;

}  // namespace attn::lab
