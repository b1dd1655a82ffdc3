// What eviction costs, and what it buys.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdint>

#include "attn/attn.hpp"
#include "operands.hpp"
#include "turns.hpp"

namespace eviction_bench {

namespace select = attn::select;
using Cache = attn::DenseCache<float>;

constexpr select::Share kFifth{0.2};

Cache long_cache() {
  Cache cache;
  cache.append(attn::Cpu{}, causal(), noise<float>({1, 8, 32768, 128}, 2),
               noise<float>({1, 8, 32768, 128}, 3));
  return cache;
}

/// Decoding from a fifth of 32,768 tokens, against all of them.
void decode_evicted(benchmark::State& state, const select::AnyBudget& budget) {
  const attn::Cpu cpu;
  const auto q = noise<float>({1, 32, 1, 128}, 1);
  const Cache full = long_cache();
  Cache evicted = full;
  // Later heads score higher, so that a shared budget leaves them very ragged.
  const auto uneven = [](const auto& token) {
    return token.value(0) + 0.2F * static_cast<float>(token.kv_head());
  };
  select::evict(cpu, causal(), evicted, uneven, budget);
  if (!attends_right(causal(), q, evicted)) return state.SkipWithError(kWrongResult);
  state.counters["bytes_ratio"] =
      static_cast<double>(evicted.bytes().total()) / static_cast<double>(full.bytes().total());
  const auto decode = [&](const Cache& cache) {
    return seconds([&] { attn::attend(cpu, causal(), q, cache); });
  };
  compare(
      state, [&] { return decode(full); }, [&] { return decode(evicted); });
}

/// The same by Quest, which picks a fifth of the pages at each step.
void decode_quest(benchmark::State& state) {
  const attn::Cpu cpu;
  const auto q = noise<float>({1, 32, 1, 128}, 1);
  const Cache full = long_cache();
  select::QuestPages<float> pages(cpu, full, select::Quest{}, kFifth);
  Cache picked = full;
  picked.keep(cpu, pages.choose(cpu, causal(), q, full));
  const auto out = pages.attend(cpu, causal(), q, full).out;
  const auto expected = attn::attend(cpu, causal(), q, picked).out;
  if (!attends_right(causal(), q, picked) || !std::equal(out.begin(), out.end(), expected.begin()))
    return state.SkipWithError(kWrongResult);
  compare(
      state, [&] { return seconds([&] { attn::attend(cpu, causal(), q, full); }); },
      [&] { return seconds([&] { pages.attend(cpu, causal(), q, full); }); });
}

/// Recording, scoring and compaction at 4,096 tokens, against the prefill's attention alone. The heads are
/// SmolLM2-135M's.
template <class Scorer>
void evict_prefill(benchmark::State& state, const Scorer& scorer) {
  constexpr std::int64_t kTokens = 4096;
  const attn::Cpu cpu;
  const auto spec = causal().position(attn::position::Rope{{.dim = 64}});
  const auto q = noise<float>({1, 9, kTokens, 64}, 1);
  Cache filled(select::needs_of(scorer));
  filled.append(cpu, spec, noise<float>({1, 3, kTokens, 64}, 2), noise<float>({1, 3, kTokens, 64}, 3));
  const auto lse = attn::attend(cpu, spec, q, filled).lse;
  const auto evict = [&](Cache& cache) {
    cache.observe(cpu, spec, q, lse);
    select::evict(cpu, spec, cache, scorer, kFifth);
  };
  Cache cache = filled;
  evict(cache);
  if (cache.size() != kFifth.tokens(kTokens)) return state.SkipWithError("the budget was not met");
  compare(
      state, [&] { return seconds([&] { attn::attend(cpu, spec, q, filled); }); },
      [&] {
        cache = filled;
        return seconds([&] { evict(cache); });
      });
}

BENCHMARK_CAPTURE(decode_evicted, even, kFifth)->Apply(in_turns<41>);
BENCHMARK_CAPTURE(decode_evicted, ragged, select::AdaKv{kFifth})->Apply(in_turns<41>);
BENCHMARK(decode_quest)->Apply(in_turns<41>);

BENCHMARK_CAPTURE(evict_prefill, h2o, select::H2O{})->Apply(in_turns<11>);
BENCHMARK_CAPTURE(evict_prefill, snapkv, select::SnapKv{})->Apply(in_turns<11>);
BENCHMARK_CAPTURE(evict_prefill, l2, select::L2Norm{})->Apply(in_turns<11>);
BENCHMARK_CAPTURE(evict_prefill, tova, select::Tova{})->Apply(in_turns<11>);
BENCHMARK_CAPTURE(evict_prefill, keydiff, select::KeyDiff{})->Apply(in_turns<11>);
BENCHMARK_CAPTURE(evict_prefill, expected, select::ExpectedAttention{})->Apply(in_turns<11>);

}  // namespace eviction_bench
