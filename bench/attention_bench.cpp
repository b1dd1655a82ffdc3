// Prefill and decode as shares of this machine's roofline, and variants against plain causal attention.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "attn/attn.hpp"
#include "ceilings.hpp"
#include "operands.hpp"
#include "turns.hpp"

namespace attention_bench {

struct Case {
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t dim = 128;

  /// The pairs that a causal mask keeps, per head.
  double pairs() const { return static_cast<double>(queries * (2 * keys - queries + 1)) / 2; }
};

/// Times `kernel` in turns with bare multiply-adds and bare reads of its size.
template <class Kernel>
void measure(benchmark::State& state, double flops, double bytes, std::int64_t workspace,
             const Kernel& kernel) {
  const attn::Tensor<float> memory({static_cast<std::int64_t>(bytes) / 4});
  double computing = std::numeric_limits<double>::infinity();
  double reading = computing;
  double best = computing;
  for ([[maybe_unused]] const auto round : state) {
    reading = std::min(reading, seconds([&] { ceilings::read(memory); }));
    computing = std::min(computing, seconds([&] { ceilings::multiply_add(flops); }));
    const double time = seconds(kernel);
    state.SetIterationTime(time);
    best = std::min(best, time);
  }
  state.counters["best_ms"] = best * 1e3;
  state.counters["GFLOPs"] = flops / best / 1e9;
  state.counters["GBs"] = bytes / best / 1e9;
  state.counters["roofline_pct"] = 100 * std::max(reading, computing) / best;
  state.counters["scratch_MiB"] = static_cast<double>(workspace) / (1 << 20);
}

template <class T>
struct Operands {
  attn::Tensor<T> q;
  attn::Tensor<T> k;
  attn::Tensor<T> v;
  attn::Tensor<T> out;

  explicit Operands(const Case& size)
      : q(noise<T>({1, size.heads, size.queries, size.dim}, 1)),
        k(noise<T>({1, size.kv_heads, size.keys, size.dim}, 2)),
        v(noise<T>({1, size.kv_heads, size.keys, size.dim}, 3)),
        out(q.shape()) {}

  template <class S>
  void attend(const S& spec) {
    attn::attend_into(attn::Cpu{}, spec, q, k, v, {out});
  }
};

template <class T>
void attend(benchmark::State& state, T /*element*/, Case size) {
  Operands<T> data(size);
  if (!attends_right(causal(), data.q, data.k, data.v)) return state.SkipWithError(kWrongResult);
  measure(state, 4 * size.pairs() * static_cast<double>(size.heads * size.dim),
          static_cast<double>(data.k.bytes() + data.v.bytes()),
          attn::workspace_bytes(attn::Cpu{}, causal(), data.q, data.k, data.v),
          [&] { data.attend(causal()); });
}

/// Times a variant in turns with plain causal attention.
template <class S>
void against_causal(benchmark::State& state, const S& spec, Case size) {
  Operands<float> data(size);
  if (!attends_right(spec, data.q, data.k, data.v)) return state.SkipWithError(kWrongResult);
  compare(
      state, [&] { return seconds([&] { data.attend(causal()); }); },
      [&] { return seconds([&] { data.attend(spec); }); });
}

void key_mass(benchmark::State& state, Case size) {
  const attn::Cpu cpu;
  const auto q = noise<float>({1, size.heads, size.queries, size.dim}, 1);
  const auto k = noise<float>({1, size.kv_heads, size.keys, size.dim}, 2);
  const auto lse = attn::attend(cpu, causal(), q, k, k).lse;
  double total = 0;
  for (const float mass : attn::key_mass(cpu, causal(), q, k, lse)) total += mass;
  const bool sums_to_one = std::fabs(total / static_cast<double>(size.kv_heads * size.queries) - 1) < 1e-5;
  if (!sums_to_one) return state.SkipWithError("the weights do not sum to 1");
  measure(state, 2 * size.pairs() * static_cast<double>(size.heads * size.dim),
          static_cast<double>(k.bytes()), attn::workspace_bytes(cpu, causal(), q, k, k),
          [&] { attn::key_mass(cpu, causal(), q, k, lse); });
}

struct Decay {
  float operator()(float score, attn::Site s) const {
    return score - 0.001F * static_cast<float>(s.q_pos - s.k_pos);
  }
};

constexpr Case kLongPrefill{8, 2, 16384, 16384};
constexpr Case kPrefill{8, 2, 4096, 4096};
constexpr Case kDecode{32, 8, 1, 65536};

BENCHMARK_CAPTURE(attend, prefill_fp32, 0.0F, kPrefill)->Apply(in_turns<21>);
BENCHMARK_CAPTURE(attend, prefill_bf16, attn::bf16{}, kPrefill)->Apply(in_turns<21>);
BENCHMARK_CAPTURE(key_mass, prefill_fp32, kPrefill)->Apply(in_turns<21>);
BENCHMARK_CAPTURE(attend, decode_fp32, 0.0F, kDecode)->Apply(in_turns<21>);
BENCHMARK_CAPTURE(attend, decode_bf16, attn::bf16{}, kDecode)->Apply(in_turns<21>);
BENCHMARK_CAPTURE(attend, decode_mha, 0.0F, Case{32, 32, 1, 16384})->Apply(in_turns<21>);
BENCHMARK_CAPTURE(attend, decode_mqa, 0.0F, Case{32, 1, 1, 262144})->Apply(in_turns<21>);

BENCHMARK_CAPTURE(against_causal, rope, causal().position(attn::position::Rope{{.dim = 128}}), kPrefill)
    ->Apply(in_turns<21>);
BENCHMARK_CAPTURE(against_causal, alibi, causal().position(attn::position::Alibi{8}), kPrefill)
    ->Apply(in_turns<21>);
BENCHMARK_CAPTURE(against_causal, t5,
                  causal().position(attn::position::T5Bias{noise<float>({32, 8}, 4),
                                                           {.bidirectional = false}}),
                  kPrefill)
    ->Apply(in_turns<21>);
BENCHMARK_CAPTURE(against_causal, soft_cap, causal().score(attn::score::SoftCap{30}), kPrefill)
    ->Apply(in_turns<21>);
BENCHMARK_CAPTURE(against_causal, own_modifier, causal().score(Decay{}), kPrefill)->Apply(in_turns<21>);
BENCHMARK_CAPTURE(against_causal, sinks, causal().score(attn::score::Sinks{noise<float>({8}, 4)}), kPrefill)
    ->Apply(in_turns<21>);
BENCHMARK_CAPTURE(against_causal, window_512, attn::spec().mask(attn::mask::Window{512}), kLongPrefill)
    ->Apply(in_turns<3>);

}  // namespace attention_bench
