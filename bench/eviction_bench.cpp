// What keeping a fifth of the tokens costs, and what it buys.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "variant.hpp"

namespace bench::eviction_bench {

namespace select = attn::select;
using Cache = attn::DenseCache<float>;

constexpr select::Share kFifth{0.2};
constexpr Size kLong = decode(32, 8, 32768);
constexpr Size kPrompt = prefill(9, 3, 4096, 64);  ///< SmolLM2-135M's heads

auto rotary() { return causal().position(attn::position::Rope{{.dim = 64}}); }

template <class S>
Cache filled(const S& spec, const Size& size, const attn::Needs& needs = {}) {
  Cache cache(needs);
  cache.append(attn::Cpu{}, spec, noise<float>(size.k_shape(), 2), noise<float>(size.v_shape(), 3));
  return cache;
}

std::function<Work()> decode_evicted(const select::AnyBudget& budget) {
  return [budget] {
    Cache cache = filled(causal(), kLong);
    // Later heads score higher, so that a shared budget leaves them very ragged.
    const auto uneven = [](const auto& token) {
      return token.value(0) + 0.2F * static_cast<float>(token.kv_head());
    };
    select::evict(attn::Cpu{}, causal(), cache, uneven, budget);
    return cache_attention<float>(attn::Cpu{}, causal(), kLong, std::move(cache));
  };
}

/// Quest picks its pages at each step. The cost is that of the attention over them, without the picking.
Work decode_quest() {
  struct State {
    attn::Tensor<float> q = noise<float>(kLong.q_shape(), 1);
    Cache cache = filled(causal(), kLong);
    select::QuestPages<float> pages{attn::Cpu{}, cache, select::Quest{}, kFifth};
    attn::Tensor<float> out;
  };
  const auto state = std::make_shared<State>();
  Work work{.shape = kLong.text(), .cache_bytes = state->cache.bytes().total()};
  work.run = [state] { state->out = state->pages.attend(attn::Cpu{}, causal(), state->q, state->cache).out; };
  work.check = [state] {
    Cache picked = state->cache;
    picked.keep(attn::Cpu{}, state->pages.choose(attn::Cpu{}, causal(), state->q, state->cache));
    const Judge<float> judge(kLong, causal(), state->q, picked);
    judge.check(state->out);
    return judge.cost(2 * kLong.dim * sizeof(float));
  };
  return work;
}

/// A prompt that has been attended to, and is yet to be evicted.
struct Prompt {
  attn::Tensor<float> q;
  Cache full;
  attn::Tensor<float> lse;
  Cache cache;

  Prompt(const Size& size, const attn::Needs& needs)
      : q(noise<float>(size.q_shape(), 1)),
        full(filled(rotary(), size, needs)),
        lse(attn::attend(attn::Cpu{}, rotary(), q, full).lse),
        cache(full) {}

  template <class B, class Scorer>
  void evict(const B& backend, const Scorer& scorer) {
    cache.observe(backend, rotary(), q, lse);
    select::evict(backend, rotary(), cache, scorer, kFifth);
  }
};

void expect_same_survivors(const Cache& got, const Cache& expected) {
  const auto a = attn::to_host(got.positions());
  const auto b = attn::to_host(expected.positions());
  if (std::equal(a.begin(), a.end(), b.begin(), b.end())) return;
  attn::detail::fail<attn::Error>("the tokens kept differ from the reference's");
}

/// Recording, scoring and compaction. The cost is one read of the cache, whatever the scorer computes. The
/// reference would take seconds over the whole prompt, so it judges a shorter one.
template <class Scorer>
std::function<Work()> evict_prompt(const Scorer& scorer) {
  return [scorer] {
    const auto prompt = std::make_shared<Prompt>(kPrompt, select::needs_of(scorer));
    Work work{.shape = kPrompt.text()};
    work.reset = [prompt] { prompt->cache = prompt->full; };
    work.run = [prompt, scorer] { prompt->evict(attn::Cpu{}, scorer); };
    work.check = [prompt, scorer] {
      if (prompt->cache.size() != kFifth.tokens(kPrompt.keys)) {
        attn::detail::fail<attn::Error>(prompt->cache.size(), " tokens were kept; expected ",
                                        kFifth.tokens(kPrompt.keys));
      }
      Prompt fast(prefill(9, 3, 320, 64), select::needs_of(scorer));
      Prompt exact = fast;
      fast.evict(attn::Cpu{}, scorer);
      exact.evict(attn::Reference{}, scorer);
      expect_same_survivors(fast.cache, exact.cache);
      return Cost{0, static_cast<double>(prompt->full.bytes().payload)};
    };
    return work;
  };
}

BENCH_CASES(selected_decode) {
  const std::string table = "cpu/selectors/decode";
  const std::string full = "cpu/caches/dense";
  add({table, "evicted", decode_evicted(kFifth), full});
  add({table, "evicted_ragged", decode_evicted(select::AdaKv{kFifth}), full});
  add({table, "quest", decode_quest, full});
}

BENCH_CASES(selected_prefill) {
  const std::string table = "cpu/selectors/prefill";
  const std::string attending = table + "/attention";
  add({table, "attention",
       [] { return cache_attention<float>(attn::Cpu{}, rotary(), kPrompt, filled(rotary(), kPrompt)); }});
  add({table, "h2o", evict_prompt(select::H2O{}), attending});
  add({table, "snapkv", evict_prompt(select::SnapKv{}), attending});
  add({table, "l2", evict_prompt(select::L2Norm{}), attending});
  add({table, "tova", evict_prompt(select::Tova{}), attending});
  add({table, "keydiff", evict_prompt(select::KeyDiff{}), attending});
  add({table, "expected", evict_prompt(select::ExpectedAttention{}), attending});
}

}  // namespace bench::eviction_bench
