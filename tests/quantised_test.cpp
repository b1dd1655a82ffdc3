// The INT8 and INT4 caches, against a plain model of their formulas and the fp64 reference.
#include <doctest/doctest.h>

#include <cmath>
#include <concepts>
#include <cstdint>
#include <random>
#include <vector>

#include "attn/attn.hpp"
#include "conformance/tolerance.hpp"
#include "support/quantised_model.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace quantised_test {

using attn::Tensor;
using attn::cache::Dense;
using attn::cache::Int4;
using attn::cache::Int8;
using attn::cache::Paged;
using attn::cache::Quantised;

constexpr attn::Reference kReference;
const attn::Cpu cpu{.threads = 1};

auto rotary(std::int64_t dim) {
  return attn::spec().position(attn::position::Rope{{.dim = dim}}).mask(attn::mask::Causal{});
}

template <class T = float, class Storage>
auto flushed(const Storage& storage, const Tensor<T>& k, const Tensor<T>& v) {
  auto cache = attn::make_cache<T>(storage);
  cache.append(cpu, attn::spec(), k, v);
  cache.flush(cpu);
  return cache;
}

std::vector<int> bytes_at(const std::uint8_t* first, int count) { return {first, first + count}; }

/// Each head keeps its own share of its tokens, around `share`.
template <class Cache>
attn::Selection<attn::Host> random_selection(const Cache& cache, double share, std::mt19937& random) {
  const attn::SourceShape held = cache.source().shape();
  attn::Selection<attn::Host> selection{Tensor<std::int32_t>({held.batch, held.kv_heads, held.keys}),
                                        Tensor<std::int32_t>({held.batch, held.kv_heads})};
  for (std::int64_t batch = 0; batch < held.batch; ++batch) {
    for (std::int64_t head = 0; head < held.kv_heads; ++head) {
      std::bernoulli_distribution keeps(share / static_cast<double>(head + 1));
      for (std::int32_t index = 0; index < cache.count(batch, head); ++index) {
        if (keeps(random)) selection.indices(batch, head, selection.counts(batch, head)++) = index;
      }
    }
  }
  return selection;
}

/// What a source reads back, before any rounding to its element type.
template <class Source>
Tensor<double> read_back(const Source& source, bool values) {
  const attn::SourceShape held = source.shape();
  Tensor<double> all({held.batch, held.kv_heads, held.keys, values ? held.value_dim : held.dim});
  for (std::int64_t row = 0; row < held.batch * held.kv_heads * held.keys; ++row) {
    const auto [batch, head, token] = attn::detail::place_of(row, held.kv_heads, held.keys);
    for (std::int32_t c = 0; token < source.count({batch, head}) && c < all.extent(3); ++c) {
      all.data()[row * all.extent(3) + c] =
          values ? source.value({batch, head}, token, c) : source.key({batch, head}, token, c);
    }
  }
  return all;
}

/// Holds `Cpu` to the accuracy rule, against the reference in double on what the source reads back.
template <class Source>
void check_attention(const Source& source, std::int64_t rotated, std::int64_t group, std::int64_t queries) {
  using T = typename Source::Value;
  INFO(group << " heads a group, " << queries << " queries");
  const attn::SourceShape held = source.shape();
  const auto spec = rotary(rotated);
  const auto q = noise<T>({held.batch, held.kv_heads * group, queries, held.dim}, 9);
  Expected expected{widened(q), read_back(source, false)};
  Tensor<double> v = read_back(source, true);
  const auto exact = attn::detail::source_over_copies<double, attn::Host>(source, expected.k, v);
  expected.exact = attn::attend(kReference, spec, expected.q, exact);
  expected.mass = attn::key_mass(kReference, spec, expected.q, exact, expected.exact.lse);
  for (double& x : v) x = std::fabs(x);
  expected.spread = attn::attend(kReference, spec, expected.q, exact).out;

  const auto result = attn::attend(cpu, spec, q, source);
  expected.check(
      subject::Outcome<T>{result.out, result.lse, attn::key_mass(cpu, spec, q, source, result.lse)});
}

struct Trial {
  std::int64_t bits;
  std::int64_t group;
  std::int64_t recent;
  std::int64_t dim;
  std::int64_t value_dim;
  bool values_in_keys = false;
  bool is_unrotated = false;
};

constexpr Trial kTrials[] = {{8, 32, 32, 64, 64},      {4, 32, 32, 64, 96},
                             {8, 16, 5, 48, 80},       {4, 64, 0, 32, 80},
                             {8, 7, 3, 20, 18},        {4, 5, 9, 19, 17},
                             {8, 32, 8, 48, 32, true}, {4, 8, 8, 48, 32, true},
                             {4, 8, 8, 24, 19, true},  {8, 32, 32, 32, 32, false, true},
                             {4, 1, 0, 16, 16}};

constexpr std::int64_t kRotated = 8;

/// A cache and its model, which take each step together.
template <class T, class Storage>
struct Pair {
  Trial trial;
  std::int64_t batch = 2;
  decltype(attn::make_cache<T>(Quantised<Storage>{})) cache;
  QuantisedModel model{trial.bits, trial.group, trial.recent};

  Pair(const Trial& settings, const Storage& storage)
      : trial(settings),
        cache(attn::make_cache<T>(Quantised<Storage>{trial.bits, trial.group, trial.recent, storage},
                                  {.within_cache = trial.is_unrotated})) {}

  void append(std::int64_t tokens, std::uint32_t seed) {
    const auto k = noise<T>({batch, 2, tokens, trial.dim}, seed);
    const auto v = noise<T>({batch, 2, tokens, trial.value_dim}, seed + 1000);
    const auto stored =
        trial.is_unrotated ? k : attn::encode(cpu, attn::position::Rope{{.dim = kRotated}}, k, cache.seen());
    model.append(attn::cast<float>(cpu, stored),
                 trial.values_in_keys ? Tensor<float>() : attn::cast<float>(cpu, v));
    if (trial.values_in_keys) {
      cache.append(cpu, rotary(kRotated), k, attn::ValuesInKeys{trial.value_dim});
    } else {
      cache.append(cpu, rotary(kRotated), k, v);
    }
  }

  void flush() {
    cache.flush(cpu);
    model.flush();
  }

  void evict(double share, std::mt19937& random) {
    const auto selection = random_selection(cache, share, random);
    cache.keep(cpu, selection);
    model.keep(selection);
  }

  void check_contents() const {
    // A compiler may fuse either side's product and sum.
    CHECK(max_gap(read_back(cache.source(), false), model.keys()) < 1e-6);
    CHECK(max_gap(read_back(cache.source(), true), model.values(trial.value_dim, trial.values_in_keys)) <
          1e-6);
    CHECK(cache.bytes().payload == model.payload(sizeof(T)));
  }
};

template <class T, class Storage>
void check_random_steps(const Trial& trial, const Storage& storage) {
  INFO("INT" << trial.bits << ", group " << trial.group << ", dim " << trial.dim);
  std::mt19937 random(1);
  Pair<T, Storage> pair(trial, storage);
  std::uint32_t seed = 0;
  for (const std::int64_t tokens : {3, 70, 1, 0, 23, 1, 1, 40, 9}) {
    pair.append(tokens, ++seed);
    pair.check_contents();
    if (seed % 3 != 0) pair.flush();
    if (seed % 2 == 0) pair.evict(seed == 8 ? 0.05 : 0.8, random);
    if (seed == 5) pair.cache.shrink_to_fit(cpu);
    pair.check_contents();
  }
}

template <class T, class Storage>
void check_attention_through_eviction(const Trial& trial, const Storage& storage) {
  INFO("INT" << trial.bits << ", group " << trial.group << ", dim " << trial.dim);
  std::mt19937 random(2);
  Pair<T, Storage> pair(trial, storage);
  pair.batch = std::same_as<Storage, Paged> ? 2 : 1;
  pair.append(trial.recent + 230, 1);
  pair.flush();
  check_attention(pair.cache.source(), kRotated, 4, 1);
  pair.evict(0.9, random);
  pair.append(1, 2);
  check_attention(pair.cache.source(), kRotated, 1 + trial.value_dim % 7, 1);
}

TEST_CASE("-1, -0.25, 0.65 and 2 have codes 0, 4, 8, 15 in INT4 and 0, 64, 140, 255 in INT8") {
  const auto k = tensor({1, 1, 4, 1}, {-1, -0.25, 0.65, 2});
  const auto v = tensor({1, 1, 4, 4}, {-1, -0.25, 0.65, 2, 7, 7, 7, 7, 0, 0.5, 1.5, 15, 0, 2.5, 3.5, 15});
  const auto narrow = flushed(Int4{.group = 4, .recent = 0}, k, v);
  const auto four = narrow.source();
  CHECK(bytes_at(four.codes.key({}, 0), 4) == std::vector{0, 4, 8, 15});
  CHECK(bytes_at(four.codes.value({}, 0), 2) == std::vector{0x40, 0xF8});
  CHECK(four.block({}, 0)[0] == 0.2F);
  CHECK(four.block({}, 0)[1] == -1);
  CHECK(max_gap(narrow.copy_keys(cpu), {-1, -0.2, 0.6, 2}) < 2e-7);

  // A constant group is exact, and ties go to the even code.
  CHECK(bytes_at(four.codes.value({}, 1), 10) == std::vector{0, 0, 0, 0, 0, 0, 0, 0, 0xE0, 0x40});
  const auto values = narrow.copy_values(cpu);
  CHECK(elements(values.view().slice(2, 1, 3)) == std::vector<float>{7, 7, 7, 7, 0, 0, 2, 15, 0, 2, 4, 15});

  const auto wide = flushed(Int8{.group = 4, .recent = 0}, k, v);
  CHECK(bytes_at(wide.source().codes.key({}, 0), 4) == std::vector{0, 64, 140, 255});
  CHECK(bytes_at(wide.source().codes.value({}, 0), 4) == std::vector{0, 64, 140, 255});
}

TEST_CASE("a 16-bit head of size 128 with 4,096 tokens takes 1,316,864 bytes in INT8 and 796,672 in INT4") {
  const Tensor<attn::bf16> x({1, 1, 4096, 128});
  const auto eight = flushed(Int8{}, x, x).bytes();
  CHECK(eight.payload == 1316864);
  CHECK(eight.bookkeeping == 4 * (4096 + 4064));
  CHECK(eight.reserved == 0);
  CHECK(flushed(Int4{}, x, x).bytes().payload == 796672);
}

TEST_CASE("a block is coded once a window of tokens follows it, and only after their chunk has attended") {
  const auto x = noise({1, 1, 64, 4}, 1);
  auto cache = attn::make_cache<float>(Int4{});
  cache.append(cpu, attn::spec(), x.view().slice(2, 0, 63), x.view().slice(2, 0, 63));
  cache.append(cpu, attn::spec(), x.view().slice(2, 63, 1), x.view().slice(2, 63, 1));
  CHECK(same_bits(cache.copy_keys(cpu), x));
  cache.flush(cpu);
  const auto keys = cache.copy_keys(cpu);
  CHECK(max_gap(keys.view().slice(2, 0, 32), x.view().slice(2, 0, 32)) > 0.05);
  CHECK(same_bits(keys.view().slice(2, 32, 32), x.view().slice(2, 32, 32)));
}

TEST_CASE("quantised caches follow the plain model through appends and ragged evictions") {
  for (const Trial& trial : kTrials) check_random_steps<float>(trial, Dense{});
  for (const Trial& trial : {kTrials[5], kTrials[6]}) check_random_steps<float>(trial, Paged{.page_size = 5});
  check_random_steps<attn::bf16>(kTrials[0], Dense{});
  check_random_steps<attn::f16>(kTrials[5], Dense{});
}

TEST_CASE("decoding from codes obeys the accuracy rule") {
  for (const Trial& trial : kTrials) check_attention_through_eviction<float>(trial, Dense{});
  check_attention_through_eviction<float>(kTrials[0], Paged{});
  for (const Trial& trial : {kTrials[0], kTrials[1], kTrials[2], kTrials[3]})
    check_attention_through_eviction<attn::bf16>(trial, Dense{});
}

TEST_CASE("bf16 decoding obeys the accuracy rule with a dominant key, repeated values, or tiny ones") {
  using attn::bf16;
  const attn::Shape shape{1, 1, 192, 32};
  const auto q = noise<bf16>({1, 1, 1, 32}, 9);
  for (const float size : {1.0F, 1.03F, 1e-35F}) {
    // The first key outweighs each of the others about 2^16 times, so their weights all round one way.
    Tensor<bf16> k(shape);
    double squares = 0;
    for (int c = 2; c < 32; ++c) squares += std::pow(static_cast<float>(q(0, 0, 0, c)), 2);
    for (int c = 2; c < 32; ++c)
      k(0, 0, 0, c) = bf16(static_cast<float>(q(0, 0, 0, c)) * static_cast<float>(62.9 / squares));
    auto v = noise<bf16>(shape, 2, size);
    v(0, 0, 0, 5) = bf16(-33 * size);
    v(0, 0, 1, 5) = bf16(32 * size);
    for (std::int64_t i = 64; i < v.size(); ++i) v.data()[i] = v.data()[i - 32];
    for (const std::int64_t bits : {8, 4}) {
      auto cache = attn::make_cache<bf16>(Quantised<>{.bits = bits, .recent = 0});
      cache.append(cpu, rotary(2), k, v);
      cache.flush(cpu);
      check_attention(cache.source(), 2, 1, 1);
    }
  }
}

TEST_CASE("long decoding from paged codes has the bits of dense ones, at any thread count") {
  const auto k = noise<attn::bf16>({1, 1, 2100, 64}, 1);
  const auto q = noise<attn::bf16>({1, 6, 1, 64}, 2);
  const auto decode = [&](const auto& storage, int threads) {
    auto cache = attn::make_cache<attn::bf16>(storage);
    cache.append(cpu, rotary(8), k, k);
    cache.flush(cpu);
    return attn::attend(attn::Cpu{.threads = threads}, rotary(8), q, cache).out;
  };
  CHECK(same_bits(decode(Int8{}, 1), decode(Int8{}.over(Paged{.page_size = 7}), 3)));
}

TEST_CASE("a chunk of queries, and a subset of the tokens, read codes too") {
  for (const Trial& trial : {kTrials[0], kTrials[5], kTrials[7]}) {
    Pair<float, Dense> pair(trial, {});
    pair.batch = 1;
    pair.append(trial.recent + 130, 1);
    pair.flush();
    check_attention(pair.cache.source(), kRotated, 1, 16);

    std::mt19937 random(3);
    const auto picked = random_selection(pair.cache, 0.9, random);
    auto kept = pair.cache;
    kept.keep(cpu, picked);
    auto subset = pair.cache.source();
    static_cast<attn::detail::HeldTokens<attn::Host>&>(subset) = kept.held();
    subset.picks = picked.indices.view();
    CHECK(same_bits(read_back(subset, false), read_back(kept.source(), false)));
    CHECK(same_bits(read_back(subset, true), read_back(kept.source(), true)));
    check_attention(subset, kRotated, 4, 1);
  }
}

TEST_CASE("a number that is not finite makes NaN of its group alone") {
  for (const float bad : {kNan, kInf, -kInf, 3e38F}) {
    auto x = filled({1, 1, 4, 4}, 1);
    x(0, 0, 1, 1) = bad;
    x(0, 0, 1, 0) = x(0, 0, 0, 1) = bad == 3e38F ? -bad : 1;
    const auto cache = flushed(Int8{.group = 2, .recent = 0}, x, x);
    const auto keys = cache.copy_keys(cpu);
    const auto values = cache.copy_values(cpu);
    for (int i = 0; i < 16; ++i) {
      CHECK(std::isnan(keys.data()[i]) == (i == 1 || i == 5));
      CHECK(std::isnan(values.data()[i]) == (i == 4 || i == 5));
    }
  }
}

TEST_CASE("a coded NaN in a value reaches only the queries that see it") {
  const auto k = noise({1, 1, 96, 32}, 1);
  auto v = noise(k.shape(), 2);
  v(0, 0, 95, 3) = kNan;
  auto cache = attn::make_cache<float>(Int8{.recent = 0});
  cache.append(cpu, rotary(8), k, v);
  cache.flush(cpu);
  const auto out = attn::attend(cpu, rotary(8), noise({1, 1, 2, 32}, 3), cache).out;
  for (int i = 0; i < 64; ++i) CHECK(std::isnan(out.data()[i]) == (i >= 32));
}

template <class Storage>
void check_undoing_and_forking(const Storage& storage) {
  std::mt19937 random(4);
  Pair<float, Storage> pair(kTrials[4], storage);
  pair.append(60, 1);
  pair.append(20, 2);
  pair.append(8, 8);  // every part has now grown, and has room that a fork must not share
  auto other = pair;
  {
    const QuantisedModel before = pair.model;
    const auto undone = pair.cache.transaction();
    pair.append(20, 3);
    pair.evict(0.5, random);
    pair.model = before;
  }
  pair.check_contents();
  for (const std::uint32_t seed : {4U, 6U}) {
    pair.append(15, seed);
    other.append(15, seed + 1);
  }
  pair.check_contents();
  other.check_contents();
}

TEST_CASE("a transaction takes back coding and eviction, and a fork goes its own way") {
  check_undoing_and_forking(Dense{});
  check_undoing_and_forking(Paged{.page_size = 4});
}

TEST_CASE("forks share the pages of their codes, and a flush that exhausts the pool changes nothing") {
  // A page holds 4 x (8 + 8) floats, or 8 tokens of 8 + 8 + 2 x 8 bytes.
  const attn::PagePool<float> pool(cpu, {.pages = 3, .page_size = 4, .dim = 8});
  const auto x = noise({1, 1, 16, 8}, 1);
  auto cache = flushed(Int8{.group = 4, .recent = 0}.over(pool), x, x);
  auto fork = attn::fork(cache);
  CHECK(pool.used_pages() == 2);
  fork.append(cpu, attn::spec(), x, x);
  const auto before = fork.copy_keys(cpu);
  CHECK_THROWS_AS(fork.flush(cpu), attn::PoolExhausted);
  CHECK(same_bits(fork.copy_keys(cpu), before));
  CHECK(pool.used_pages() == 2);
}

TEST_CASE("an emptied cache that is moved back codes its next tokens as a new one does") {
  const auto x = noise({1, 1, 20, 8}, 1);
  const Int8 storage{.group = 2, .recent = 0};
  auto cache = flushed(storage, x, x);
  const attn::Tensor<std::int32_t> none({1, 1, 0});
  cache.move_to(cpu, attn::spec(), 10);
  cache.keep(cpu, none.view());
  cache.move_to(cpu, attn::spec(), 0);
  const auto more = noise({1, 1, 20, 8}, 2);
  cache.append(cpu, attn::spec(), more, more);
  cache.flush(cpu);
  CHECK(same_bits(cache.copy_keys(cpu), flushed(storage, more, more).copy_keys(cpu)));
}

TEST_CASE("an evicted cache is coded by position when it is converted") {
  const auto x = noise({2, 2, 90, 8}, 1);
  auto dense = attn::make_cache<float>(Dense{});
  dense.append(cpu, attn::spec(), x, x);
  QuantisedModel model(4, 8, 4);
  model.append(x, x);
  std::mt19937 random(5);
  const auto selection = random_selection(dense, 0.5, random);
  dense.keep(cpu, selection);
  model.keep(selection);
  model.flush();
  const auto coded = dense.converted(cpu, Int4{.group = 8, .recent = 4});
  CHECK(max_gap(coded.copy_keys(cpu), model.keys()) < 1e-6);
  CHECK(coded.bytes().payload == model.payload(4));
}

TEST_CASE(
    "a layer that evicts a quantised cache stays near one that evicts a dense cache, in constant memory") {
  const auto check = [](const auto& layer) {
    const attn::select::StreamingLlm scorer{.sinks = 3};
    const attn::select::Schedule always{.when = attn::select::When::Always};
    auto dense = layer.cache(Dense{}, scorer, attn::select::Count{20}, always);
    auto coded = layer.cache(Int8{.group = 4, .recent = 2}, scorer, attn::select::Count{20}, always);
    const auto prompt = noise({1, 30, kRandomLayerWidth}, 1);
    CHECK(max_gap(layer(prompt, coded), layer(prompt, dense)) < 1e-6);
    std::int64_t earlier_bytes = 0;
    for (std::uint32_t step = 0; step <= 24; ++step) {
      const auto token = noise({1, 1, kRandomLayerWidth}, 2 + step);
      const double gap = max_gap(layer(token, coded), layer(token, dense));
      CHECK((gap > 1e-5 && gap < 0.02));
      if (step == 4) earlier_bytes = coded.bytes().total();
    }
    CHECK(same_bits(coded.positions(), dense.positions()));
    CHECK(coded.bytes().total() == earlier_bytes);
  };
  check(random_layer(kReference, attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 8}}, rotary(8)));
  check(random_layer(kReference, small_mla(), rotary(8)));
}

TEST_CASE("a quantised cache refuses settings that mean nothing") {
  CHECK_THROWS_WITH_AS(attn::make_cache<float>(Quantised<>{.bits = 2}),
                       "cache::Quantised: bits is 2; expected 8 or 4", attn::ArgumentError);
  CHECK_THROWS_WITH(attn::make_cache<float>(Int8{.group = 0}), doctest::Contains("cache::Int8: group is 0"));
  CHECK_THROWS_WITH(attn::make_cache<float>(Int4{.recent = -1}), doctest::Contains("recent is -1; expected"));
}

}  // namespace quantised_test
