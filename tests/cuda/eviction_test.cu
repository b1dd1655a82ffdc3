#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/cpu/cpu.hpp"
#include "attn/cuda.hpp"
#include "cuda/small_layer.hpp"
#include "cuda/test_stream.hpp"
#include "support/error_line.hpp"

#if !defined(__CUDACC__)
#include "emulator/control.hpp"
#endif

namespace eviction_cases {

namespace sel = attn::select;

inline constexpr std::int64_t kPrompt = 45;
inline constexpr std::int64_t kChunk = 3;

inline sel::FastGen fast_gen() {
  sel::FastGen scorer{{2, std::vector<sel::TokenKind>(kPrompt + kChunk)}, 0.9};
  for (std::size_t sequence = 0; sequence < 2; ++sequence) {
    scorer.kinds[sequence][0] = sel::TokenKind::Special;
    for (std::size_t i = 5; i < kPrompt + kChunk; i += 7 + sequence)
      scorer.kinds[sequence][i] = sel::TokenKind::Punctuation;
  }
  return scorer;
}

/// One prefill, which all scorers share.
template <class B>
const auto& prefilled(const B& backend) {
  static const auto cache = [&] {
    const auto layer = small_layer(backend);
    auto filled = layer.cache(attn::cache::Dense{}, fast_gen().needs() | sel::ExpectedAttention{}.needs());
    layer(attn::to(backend, noise({2, kPrompt, kLayerWidth}, 7)), filled);
    return filled;
  }();
  return cache;
}

/// The positions held, and then the heads' counts, after each of two evictions with a chunk between them.
template <class B, class Scorer>
std::vector<std::int64_t> history(const B& backend, const Scorer& scorer, const sel::AnyBudget& first,
                                  const sel::AnyBudget& second) {
  const auto layer = small_layer(backend);
  auto cache = prefilled(backend);
  std::vector<std::int64_t> all;
  for (const sel::AnyBudget* budget : {&first, &second}) {
    if (budget == &second) layer(attn::to(backend, noise({2, kChunk, kLayerWidth}, 8)), cache);
    const std::int64_t before = cache.counts().total();
    sel::evict(backend, layer.spec(), cache, scorer, *budget, 2);
    CHECK(cache.counts().total() < before);
    for (const std::int32_t position : attn::to_host(backend, cache.positions())) all.push_back(position);
    for (std::int64_t head = 0; head < 4; ++head) all.push_back(cache.counts()[head]);
  }
  return all;
}

template <class Scorer>
void check_history(const Scorer& scorer, const sel::AnyBudget& first, const sel::AnyBudget& second) {
  CHECK(history(test_backend(), scorer, first, second) == history(attn::Cpu{}, scorer, first, second));
}

TEST_CASE("on a device, every scorer and budget keeps Cpu's tokens, of ragged heads too") {
  const sel::AdaKv ragged{sel::Share{0.6}};
  const sel::Pyramid pyramid{sel::Count{16}, 4};
  check_history(sel::H2O{}, ragged, sel::Share{0.5});
  check_history(sel::SnapKv{.window = 4}, ragged, sel::AdaKv{pyramid});
  check_history(sel::L2Norm{}, ragged, pyramid);
  check_history(sel::StreamingLlm{.renumber = false}, pyramid, sel::Count{9});
  check_history(sel::Vatp{.sinks = 2}, ragged, sel::Count{12});
  check_history(sel::Vatp{.sinks = 2, .recent = 1, .history = 20}, pyramid, ragged);
  check_history(sel::Tova{}, sel::Count{20}, ragged);
  check_history(sel::KeyDiff{}, ragged, ragged);
  check_history(sel::ExpectedAttention{.future = 16}, ragged, sel::Count{12});
  check_history(sel::Recency{}, ragged, pyramid);
  check_history(sel::Random{3}, ragged, ragged);
  check_history(fast_gen(), sel::NoBudget{}, sel::NoBudget{});
}

TEST_CASE("on a device, heads longer than a block compete as on Cpu, in an engine's pages") {
  const attn::Cuda cuda = test_backend();
  const auto lengths = tensor<std::int32_t>({1, 2}, {300, 270});
  const auto table = tensor<std::int32_t>({1, 1}, {0});
  auto k = noise({1, 2, 300, 2}, 1, 2);
  for (float& channel : k) channel = static_cast<float>(static_cast<int>(channel));  // many ties
  const auto kept = [&](const auto& backend) {
    const auto own_k = attn::to(backend, k);
    const auto own_lengths = attn::to(backend, lengths);
    const auto own_table = attn::to(backend, table);
    const attn::Pages pages(backend, own_k, own_k, {.table = own_table, .lengths = own_lengths});
    return sel::choose(backend, attn::spec(), pages, sel::L2Norm{}, sel::AdaKv{sel::Count{100}});
  };
  const auto got = kept(cuda);
  const auto expected = kept(attn::Cpu{});
  CHECK(same_bits(got.indices, expected.indices));
  CHECK(same_bits(got.counts, expected.counts));
  k(0, 1, 260, 0) = kNan;
  check_error_line<attn::ArgumentError>([&] { kept(cuda); }, {"token 260 of KV head 1"});
}

TEST_CASE("on a device, attention loss is Cpu's") {
  const auto measured = [](const auto& backend) {
    return sel::attention_loss(backend, small_layer(backend).spec(), prefilled(backend), sel::L2Norm{},
                               sel::Count{9});
  };
  const sel::AttentionLoss got = measured(test_backend());
  const sel::AttentionLoss expected = measured(attn::Cpu{});
  CHECK(max_gap(got.loss, expected.loss) < 1e-5);
  CHECK(max_gap(got.alr, expected.alr) < 1e-4);
}

#if !defined(__CUDACC__)
TEST_CASE("an eviction waits once, though the device decides how many tokens each head keeps") {
  const attn::Cuda cuda = test_backend();
  const auto spec = small_layer(cuda).spec();
  auto cache = prefilled(cuda);
  const auto waits = [](const auto& call) {
    emulator::reset_counters();
    call();
    return emulator::counters().synchronisations;
  };
  const std::int64_t one = waits([&] { attn::to_host(cuda, cache.mass()); });
  const sel::AdaKv budget{sel::Share{0.9}};
  CHECK(waits([&] { sel::evict(cuda, spec, cache, sel::ExpectedAttention{.future = 16}, budget); }) == one);
  CHECK(waits([&] { sel::evict(cuda, spec, cache, fast_gen(), sel::NoBudget{}); }) == one);
}
#endif

}  // namespace eviction_cases
