// Prefill and decode by variant, each as a share of this machine's roofline.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>

#include "attn/attn.hpp"
#include "ceilings.hpp"

namespace {

struct Case {
  std::int64_t heads;
  std::int64_t kv_heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t dim = 128;
  std::int64_t window = std::numeric_limits<std::int32_t>::max();

  /// The pairs that a causal mask of this window keeps, per head.
  double pairs() const {
    std::int64_t count = 0;
    for (std::int64_t query = 0; query < queries; ++query) count += std::min(window, keys - query);
    return static_cast<double>(count);
  }
};

template <class T>
attn::Tensor<T> noise(const attn::Shape& shape, std::uint32_t seed) {
  std::minstd_rand random(seed);
  std::uniform_real_distribution<float> unit_variance(-1.732F, 1.732F);
  attn::Tensor<T> tensor(shape);
  for (T& x : tensor) x = T(unit_variance(random));
  return tensor;
}

/// Compares each head's last query with the reference.
template <class S, class T>
bool is_right(const S& spec, const attn::Tensor<T>& q, const attn::Tensor<T>& k, const attn::Tensor<T>& v,
              const attn::Tensor<T>& out) {
  const std::int64_t last = q.extent(2) - 1;
  const auto exact = attn::attend(attn::Reference{}, spec, q.view().slice(2, last, 1), k, v).out;
  double error = 0;
  double size = 0;
  for (std::int64_t head = 0; head < out.extent(1); ++head) {
    for (std::int64_t c = 0; c < out.extent(3); ++c) {
      const double expected = static_cast<float>(exact(0, head, 0, c));
      error += std::pow(static_cast<float>(out(0, head, last, c)) - expected, 2);
      size += expected * expected;
    }
  }
  return std::sqrt(error / size) <= (sizeof(T) == 4 ? 2e-6 : 0x1p-8);
}

/// Times `kernel` in turns with bare multiply-adds and bare reads of its size, since a shared host's speed
/// drifts within seconds. The best of each counts.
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

template <class T, class S>
void attend(benchmark::State& state, T /*element*/, const S& spec, Case size) {
  const attn::Cpu cpu;
  const auto q = noise<T>({1, size.heads, size.queries, size.dim}, 1);
  const auto k = noise<T>({1, size.kv_heads, size.keys, size.dim}, 2);
  const auto v = noise<T>({1, size.kv_heads, size.keys, size.dim}, 3);
  attn::Tensor<T> out(q.shape());
  const auto kernel = [&] { attn::attend_into(cpu, spec, q, k, v, {out}); };
  kernel();
  if (!is_right(spec, q, k, v, out)) return state.SkipWithError("the result differs from the reference");
  measure(state, 4 * size.pairs() * static_cast<double>(size.heads * size.dim),
          static_cast<double>(k.bytes() + v.bytes()), attn::workspace_bytes(cpu, spec, q, k, v), kernel);
}

auto causal() { return attn::spec().mask(attn::mask::Causal{}); }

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

void in_turns(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Iterations(21)->Unit(benchmark::kMillisecond);
}

constexpr Case kPrefill{8, 2, 4096, 4096};
constexpr Case kDecode{32, 8, 1, 65536};

}  // namespace

BENCHMARK_CAPTURE(attend, prefill_fp32, 0.0F, causal(), kPrefill)->Apply(in_turns);
BENCHMARK_CAPTURE(attend, prefill_bf16, attn::bf16{}, causal(), kPrefill)->Apply(in_turns);
BENCHMARK_CAPTURE(attend, prefill_rope, 0.0F, causal().position(attn::position::Rope{{.dim = 128}}), kPrefill)
    ->Apply(in_turns);
BENCHMARK_CAPTURE(attend, prefill_alibi, 0.0F, causal().position(attn::position::Alibi{8}), kPrefill)
    ->Apply(in_turns);
BENCHMARK_CAPTURE(attend, prefill_soft_cap, 0.0F, causal().score(attn::score::SoftCap{30}), kPrefill)
    ->Apply(in_turns);
BENCHMARK_CAPTURE(attend, prefill_own_modifier, 0.0F, causal().score(Decay{}), kPrefill)->Apply(in_turns);
BENCHMARK_CAPTURE(attend, prefill_window_512, 0.0F, attn::spec().mask(attn::mask::Window{512}),
                  Case{8, 2, 4096, 4096, 128, 512})
    ->Apply(in_turns);
BENCHMARK_CAPTURE(key_mass, prefill_fp32, kPrefill)->Apply(in_turns);
BENCHMARK_CAPTURE(attend, decode_fp32, 0.0F, causal(), kDecode)->Apply(in_turns);
BENCHMARK_CAPTURE(attend, decode_bf16, attn::bf16{}, causal(), kDecode)->Apply(in_turns);
BENCHMARK_CAPTURE(attend, decode_mha, 0.0F, causal(), Case{32, 32, 1, 16384})->Apply(in_turns);
BENCHMARK_CAPTURE(attend, decode_mqa, 0.0F, causal(), Case{32, 1, 1, 262144})->Apply(in_turns);
