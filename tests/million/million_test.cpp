// 1,048,576 tokens: sampled rows against double, and memory counted at operator new.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>

#include "attn/attn.hpp"
#include "attn/lab/stopwatch.hpp"
#include "conformance/tolerance.hpp"
#include "support/counted_new.hpp"
#include "support/tensors.hpp"

namespace million_test {

using attn::Tensor;
using attn::View;
using attn::lab::detail::Stopwatch;

constexpr std::int64_t kMillion = 1 << 20;
constexpr std::int64_t kDim = 128;

const attn::Cpu cpu;
const attn::Reference reference;

attn::position::Rope rope() { return attn::position::Rope{{.dim = kDim, .base = 500000.0}}; }

double percent(std::int64_t part, std::int64_t whole) {
  return 100 * static_cast<double>(part) / static_cast<double>(whole);
}

/// Drawing billions of numbers would take minutes, so each row is a copy from a random place among a million.
template <class T>
Tensor<T> quick_noise(std::int64_t heads, std::int64_t tokens, std::int64_t seed) {
  static const Tensor<T> pool = noise<T>({kMillion + kDim}, 1);
  Tensor<T> x({1, heads, tokens, kDim}, attn::detail::Uninitialised{});
  cpu.for_each(heads * tokens, kDim, [&](std::int64_t row) {
    std::copy_n(pool.data() + attn::detail::hash(seed, row) % kMillion, kDim, x.data() + row * kDim);
  });
  return x;
}

void check_usage(const Usage& usage) {
  std::printf("  the sampled rows use %.2f and %.2f of the two allowances\n", usage.element, usage.overall);
  CHECK(usage.element <= 1);
  CHECK(usage.overall <= 1);
}

/// Holds runs of 8 queries, at both ends and at random, to the reference on the keys of their windows.
template <class S, class T>
void check_windows(const S& spec, std::int64_t width, View<const T> q, View<const T> k, View<const T> v,
                   const attn::Result<T>& result) {
  constexpr std::int64_t kRun = 8;
  const std::int64_t last = q.extent(2) - kRun;
  Usage worst;
  for (std::int64_t sample = 0; sample < 32; ++sample) {
    const std::int64_t first =
        sample < 2 ? sample * last : static_cast<std::int64_t>(attn::detail::hash(sample) >> 1U) % last;
    const std::int64_t first_key = std::max<std::int64_t>(first - width, 0);
    const auto keys = [&](View<const T> x) {
      return widened(x.slice(2, first_key, first + kRun - first_key));
    };
    const Expected expected =
        expect(spec, widened(q.slice(2, first, kRun)), keys(k), keys(v), {.k_start = first_key});
    const Usage usage = tolerance_usage(widened(result.out.view().slice(2, first, kRun)), expected.exact.out,
                                        expected.spread, expected.q, expected.k, kRoundoff<T>);
    worst = {std::max(worst.element, usage.element), std::max(worst.overall, usage.overall)};
    CHECK(max_gap(result.lse.view().slice(2, first, kRun), expected.exact.lse) <= 1e-5);
  }
  check_usage(worst);
}

/// Gives the most memory that was held at once, the tensors included.
template <class T>
std::int64_t check_windowed_prefill(std::int64_t tokens) {
  constexpr std::int64_t kWidth = 1024;
  const auto spec = attn::spec().position(rope()).mask(attn::mask::Window{kWidth});
  const auto q = quick_noise<T>(2, tokens, 1);
  const auto k = quick_noise<T>(1, tokens, 2);
  const auto v = quick_noise<T>(1, tokens, 3);
  attn::Result<T> result;
  Stopwatch watch;
  const auto inputs = static_cast<std::int64_t>(q.bytes() + k.bytes() + v.bytes());
  const std::int64_t peak = inputs + peak_bytes_of([&] { result = attn::attend(cpu, spec, q, k, v); });
  const std::int64_t tensors = inputs + static_cast<std::int64_t>(result.out.bytes() + result.lse.bytes());
  std::printf("prefill of %lld tokens, %zu bytes an element: %.2f s, %lld MiB, %.2f%% over the tensors\n",
              static_cast<long long>(tokens), sizeof(T), watch.lap(), static_cast<long long>(peak >> 20),
              percent(peak - tensors, tensors));
  if (tokens == kMillion) CHECK(percent(peak - tensors, tensors) <= 10);
  check_windows(spec, kWidth, q.view(), k.view(), v.view(), result);
  return peak;
}

TEST_CASE_TEMPLATE("windowed prefill with RoPE", T, float, attn::bf16) {
  const std::int64_t of_a_tenth = check_windowed_prefill<T>(kMillion / 10);
  CHECK(check_windowed_prefill<T>(kMillion) <= 12 * of_a_tenth);
}

TEST_CASE("windowed prefill on a tensor of more than 2^31 elements") {
  const auto spec = attn::spec().position(rope()).mask(attn::mask::Window{32});
  const auto x = quick_noise<attn::bf16>(17, kMillion, 1);
  REQUIRE(x.size() > std::int64_t{1} << 31);
  const auto v = x.view().slice(3, 0, 16);
  std::printf("prefill on %lld elements\n", static_cast<long long>(x.size()));
  check_windows(spec, 32, x.view(), x.view(), v, attn::attend(cpu, spec, x, x, v));
}

/// Attention in double for one KV head's rotated queries, over what the cache reads back.
template <class Source>
Usage usage_of_head(const Source& source, std::int32_t kv_head, const Tensor<double>& q,
                    const Tensor<double>& out) {
  const attn::Head head{0, kv_head};
  Tensor<double> exact(q.shape());
  Tensor<double> spread(q.shape());
  Tensor<double> totals({q.extent(1)});
  Tensor<double> key({1, 1, 1, kDim});
  Tensor<double> longest_key = key;
  for (std::int32_t index = 0; index < source.count(head); ++index) {
    double value[kDim];
    for (std::int32_t c = 0; c < kDim; ++c) {
      key.data()[c] = source.key(head, index, c);
      value[c] = source.value(head, index, c);
    }
    if (row_norm(key, 0) > row_norm(longest_key, 0)) longest_key = key;
    for (std::int64_t row = 0; row < q.extent(1); ++row) {
      double product = 0;
      for (std::int64_t c = 0; c < kDim; ++c) product += q.data()[row * kDim + c] * key.data()[c];
      const double weight = std::exp(product / std::sqrt(double{kDim}));
      totals(row) += weight;
      for (std::int64_t c = 0; c < kDim; ++c) {
        exact.data()[row * kDim + c] += weight * value[c];
        spread.data()[row * kDim + c] += weight * std::fabs(value[c]);
      }
    }
  }
  for (std::int64_t i = 0; i < exact.size(); ++i) {
    exact.data()[i] /= totals(i / kDim);
    spread.data()[i] /= totals(i / kDim);
  }
  return tolerance_usage(out, exact, spread, q, longest_key, kRoundoff<float>);
}

/// A chunk's first token reads back as it was given, within half a step of a range of 12.
template <class Source>
void check_stored(const Source& source, std::int64_t first, const Tensor<float>& k, const Tensor<float>& v) {
  const auto rotated = attn::encode(reference, rope(), k.view().slice(2, 0, 1), first);
  double worst = 0;
  for (std::int32_t head = 0; head < k.extent(1); ++head) {
    for (std::int32_t c = 0; c < kDim; ++c) {
      const auto index = static_cast<std::int32_t>(first);
      worst = std::max<double>({worst, std::fabs(source.key({0, head}, index, c) - rotated(0, head, 0, c)),
                                std::fabs(source.value({0, head}, index, c) - v(0, head, 0, c))});
    }
  }
  CHECK(worst <= 12.0 / 255 / 2);
}

TEST_CASE("exact decoding on a paged INT8 cache of more than 2^31 codes") {
  constexpr std::int64_t kKvHeads = 8;
  constexpr std::int64_t kGroup = 4;
  constexpr std::int64_t kChunk = 2048;
  const auto spec = attn::spec().position(rope()).mask(attn::mask::Causal{});
  const auto keys_from = [](std::int64_t first) { return quick_noise<float>(kKvHeads, kChunk, first); };
  const auto values_from = [](std::int64_t first) { return quick_noise<float>(kKvHeads, kChunk, first + 1); };
  const auto q = quick_noise<float>(kKvHeads * kGroup, 1, 2);

  auto cache = attn::make_cache<float>(attn::cache::Int8{}.over(attn::cache::Paged{.reserve = kMillion}));
  attn::Result<float> result;
  double filling = 0;
  double decoding = 0;
  const std::int64_t peak = peak_bytes_of([&] {
    Stopwatch watch;
    for (std::int64_t first = 0; first < kMillion; first += kChunk)
      cache.append(cpu, spec, keys_from(first), values_from(first));
    cache.flush(cpu);
    filling = watch.lap();
    result = attn::attend(cpu, spec, q, cache);
    decoding = watch.lap();
  });
  const std::int64_t payload = cache.bytes().payload;
  std::printf("INT8 pages: filled in %.1f s, decoded in %.2f s, %lld MiB, %.2f%% over the payload\n", filling,
              decoding, static_cast<long long>(peak >> 20), percent(peak - payload, payload));
  CHECK(cache.size() == kMillion);
  CHECK(payload > std::int64_t{1} << 31);
  CHECK(percent(peak - payload, payload) <= 10);

  for (const std::int64_t first : {std::int64_t{0}, kMillion / 2, kMillion - kChunk})
    check_stored(cache.source(), first, keys_from(first), values_from(first));
  const auto rotated = attn::encode(reference, rope(), widened(q), kMillion - 1);
  for (const std::int32_t kv_head : {0, 7}) {
    check_usage(usage_of_head(cache.source(), kv_head,
                              widened(rotated.view().slice(1, kv_head * kGroup, kGroup)),
                              widened(result.out.view().slice(1, kv_head * kGroup, kGroup))));
  }
}

}  // namespace million_test
