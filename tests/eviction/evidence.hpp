#pragma once

// What a scorer reads, from every kind of storage.

#include "eviction/fixture.hpp"
#include "support/random_layers.hpp"

namespace eviction_tests {

TEST_CASE("a scorer reads keys and queries rotated or not, however the cache stores them") {
  const attn::Cpu cpu;
  const auto q = noise({1, 4, 5, 6}, 1);
  const auto k = noise({1, 2, 5, 6}, 2);
  for (const bool flag : {false, true}) {
    const attn::position::Rope rope{{.dim = 4, .interleaved = flag}};
    const auto spec = causal().position(rope);
    DenseCache<float> cache({.queries = 2, .renumber = flag});
    step(cpu, spec, cache, q, k, k);
    const auto read = [&](const auto& reader) {
      struct Scorer : std::decay_t<decltype(reader)> {
        static attn::Needs needs() { return {.queries = 2, .unrotated_keys = true}; }
      };
      return sel::score(cpu, spec, cache, Scorer{reader}, 7)(0, 1, 3);
    };
    for (int c = 0; c < 6; ++c) {
      CHECK(read([c](const auto& t) { return t.key(c); }) ==
            doctest::Approx(attn::encode(cpu, rope, k)(0, 1, 3, c)));
      CHECK(read([c](const auto& t) { return t.unrotated_key(c); }) == doctest::Approx(k(0, 1, 3, c)));
    }
    CHECK(read([](const auto& t) { return t.query(1, 0, 2) + t.unrotated_query(0, 1, 1); }) ==
          doctest::Approx(attn::encode(cpu, rope, q)(0, 3, 3, 2) + q(0, 2, 4, 1)));
    CHECK(read([](const auto& t) { return t.value(5) * static_cast<float>(t.layer()); }) ==
          k(0, 1, 3, 5) * 7);
  }
}

/// Adds each token's position to its state at every eviction, and gives NaN once `broken`.
struct Tally {
  bool broken = false;
  static attn::Needs needs() { return {.state = true}; }
  float operator()(const auto& token) const {
    token.set_state(token.state() + static_cast<float>(token.position()));
    return broken ? kNan : token.state();
  }
};

TEST_CASE("per-token state moves with its token, and a failed eviction changes nothing") {
  auto cache = counting(5, Tally::needs());
  sel::evict(attn::Cpu{}, causal(), cache, Tally{}, sel::Count{3});
  const auto copy = cache;
  check_error_line<attn::ArgumentError>(
      [&] { sel::evict(attn::Cpu{}, causal(), cache, Tally{true}, sel::Count{2}); }, {"NaN", "token 0"});
  CHECK(elements(cache.state()) == std::vector<float>{2, 3, 4});
  sel::evict(attn::Cpu{}, causal(), cache, Tally{}, sel::Count{2});
  CHECK(elements(cache.state()) == std::vector<float>{6, 8});
  CHECK(elements(copy.state()) == std::vector<float>{2, 3, 4});
}

TEST_CASE("a scorer that forgot to ask for what it reads is refused, even if it only loops over that") {
  const auto liking = [](const auto& token) {
    float sum = 0;
    for (int member = 0; member < token.group(); ++member) {
      for (int which = 0; which < token.queries(); ++which) sum += token.query(member, which, 0);
    }
    return sum;
  };
  auto cache = counting(5);
  using attn::ArgumentError;
  check_error_line<ArgumentError>([&] { sel::evict(kExact, causal(), cache, liking, sel::Count{3}); },
                                  {"NaN", "needs()"});
  const auto evidence = attn::detail::open_evidence("score", kExact, cache, {});
  check_error_line<ArgumentError>([&] { return evidence.group(); }, {"group()", ".queries"});
  check_error_line<ArgumentError>([&] { return evidence.query_mean(); }, {".query_moments"});
  check_error_line<ArgumentError>([&] { return evidence.query_covariance(); }, {".query_moments"});
  check_error_line<ArgumentError>([&] { return evidence.head_state(); }, {".head_state"});
}

/// Scores a token by one of its head's query moments: the mean, or else a row of the covariance.
struct QueryMoment {
  int row;

  static attn::Needs needs() {
    return {.queries = 1, .query_moments = true, .skipped_queries = 2, .future_positions = 5};
  }

  Tensor<float> scores(const attn::Reference& backend, const sel::Evidence<float>& evidence) const {
    return sel::each_token(backend, evidence, [&](const auto& token) {
      return row < 0 ? evidence.query_mean()(token.batch(), 3, token.index())
                     : evidence.query_covariance()(token.batch(), 3, row, token.index());
    });
  }
};

TEST_CASE("query moments are those of the queries under the mean of the coming rotations") {
  const attn::position::Rope rope{{.dim = 4, .base = 9, .interleaved = true, .attention_factor = 1.3}};
  const Text text(6);
  DenseCache<float> cache(QueryMoment::needs());
  text.read(kExact, causal().position(rope), cache, 6);
  Tensor<double> turned({6, 6});
  for (int position = 6; position < 11; ++position) {
    const auto all_there = filled<std::int32_t>({6}, position);
    const auto q = attn::encode(kExact, rope, text.q, all_there);
    for (int i = 0; i < 36; ++i) turned.data()[i] += q(1, 3, i / 6, i % 6) / 5.0;
  }
  const auto mean = [&](const auto& of) { return (of(2) + of(3) + of(4) + of(5)) / 4; };
  const auto channel = [&](int c) { return mean([&](int token) { return turned(token, c); }); };
  for (int row = -1; row < 6; ++row) {
    const auto got = sel::score(kExact, causal().position(rope), cache, QueryMoment{row});
    for (int c = 0; c < 6; ++c) {
      const auto product = [&](int token) { return turned(token, row) * turned(token, c); };
      const double expected = row < 0 ? channel(c) : mean(product) - channel(row) * channel(c);
      CHECK(std::fabs(got(1, 0, c) - expected) < 1e-6);
    }
  }
}

/// Gives a head's first token the sum of its positions, and the others the largest.
struct AmongItsHead {
  static Tensor<float> scores(const attn::Cpu& backend, const sel::Evidence<float>& evidence) {
    const auto position = [](const auto& token, int /*column*/) {
      return static_cast<float>(token.position());
    };
    const auto sums = sel::sum_over_tokens(backend, evidence, 1, position);
    const auto peaks = sel::max_over_tokens(backend, evidence, 1, position);
    return sel::each_token(backend, evidence, [&](const auto& token) {
      return token.head_entry(token.index() == 0 ? sums.view() : peaks.view(), 0);
    });
  }
};

TEST_CASE("a scorer's own passes see each ragged head's tokens, and no others") {
  Listed first{Tensor<float>({1, 2, 600})};
  std::fill_n(first.table.data(), 600 + 300, 1.0F);
  auto cache = blank_tokens(first.table.shape());
  sel::evict(kExact, causal(), cache, first, sel::NoBudget{});
  const auto scores = sel::score(attn::Cpu{}, causal(), cache, AmongItsHead{});
  CHECK(max_gap(scores.view().slice(2, 0, 2), {599 * 300, 599, 299 * 150, 299}) == 0);
  CHECK(scores(0, 1, 300) == 0);
}

/// Reads some of everything that depends on how tokens are stored.
struct ReadsAll {
  static attn::Needs needs() {
    return {.mass = true, .queries = 3, .recent_mass = true, .unrotated_keys = true};
  }
  static sel::Protected protect(std::int64_t /*budget*/) { return {.last = 3}; }

  float operator()(const auto& token) const {
    return token.key(1) * token.query(1, 0, 1) + token.unrotated_key(2) + token.value(4) + token.mass() +
           9 * token.recent_mass();
  }
};

TEST_CASE("paged, ring and quantised caches choose as a dense one does, once they are ragged too") {
  const Text text(40);
  const auto survivors = [&](const auto& storage) {
    auto cache = attn::make_cache<float>(storage, ReadsAll::needs());
    std::vector<Heads> rounds;
    for (const std::int64_t tokens : {30, 10}) {
      text.read(kExact, rotary(), cache, tokens);
      sel::evict(kExact, rotary(), cache, ReadsAll{}, sel::AdaKv{sel::Count{9}});
      rounds.push_back(held(cache));
    }
    CHECK(cache.is_ragged());
    return rounds;
  };
  const auto dense = survivors(attn::cache::Dense{});
  CHECK(survivors(attn::cache::Paged{4}) == dense);
  CHECK(survivors(attn::cache::Ring{.window = 40}) == dense);
  CHECK(survivors(attn::cache::Int8{.group = 2, .recent = 2}) == dense);
}

TEST_CASE("a ring drops what has left its window before a scorer chooses") {
  auto cache = attn::make_cache<float>(attn::cache::Ring{.window = 6});
  const Listed oldest{tensor({1, 1, 9}, {9, 8, 7, 6, 5, 4, 3, 2, 1})};
  const Tensor<float> x({1, 1, 9, 1});
  cache.append(kExact, causal(), x, x);
  sel::evict(kExact, causal(), cache, oldest, sel::Share{0.5});
  CHECK(held(cache) == Heads{{3, 4, 5}});
}

TEST_CASE("an engine's pages of unequal lengths choose as a cache for each sequence does") {
  const Text text(20);
  const auto lengths = tensor<std::int32_t>({2}, {20, 14});
  const auto table = tensor<std::int32_t>({2, 1}, {0, 1});
  const attn::Pages pages(kExact, text.k, text.v, {.table = table, .lengths = lengths});
  Tensor<float> latest({2, 4, 3, 6});
  Tensor<float> mass({2, 2, 20});
  Heads expected;
  Heads by_keys;
  const sel::AdaKv budget{sel::Share{0.5}};
  for (int batch = 0; batch < 2; ++batch) {
    const auto own = [&](const auto& x) { return x.view().slice(0, batch, 1).slice(2, 0, lengths(batch)); };
    DenseCache<float> cache(ReadsAll::needs());
    step(kExact, rotary(), cache, own(text.q), own(text.k), own(text.v));
    std::copy_n(cache.queries().data(), latest.size() / 2, &latest(batch, 0, 0, 0));
    for (std::size_t head = 0; head < 2; ++head) {
      std::copy_n(cache.mass().at(0, head), lengths(batch), &mass(batch, head, 0));
      expected.push_back(listed(sel::choose(kExact, rotary(), cache, ReadsAll{}, budget))[head]);
      by_keys.push_back(listed(sel::choose(kExact, rotary(), cache, sel::KeyDiff{}, sel::Share{0.5}))[head]);
    }
  }
  CHECK(listed(sel::choose(kExact, rotary(), pages, {.queries = latest, .mass = mass}, ReadsAll{}, budget)) ==
        expected);
  CHECK(listed(sel::choose(kExact, rotary(), pages, sel::KeyDiff{}, sel::Share{0.5})) == by_keys);
  check_error_line<attn::ArgumentError>(
      [&] { sel::choose(kExact, rotary(), pages, {.queries = latest}, ReadsAll{}, budget); }, {"needs mass"});
  check_error_line<attn::ShapeError>(
      [&] {
        sel::choose(kExact, rotary(), pages, {latest, mass.view().slice(2, 0, 9)}, ReadsAll{}, budget);
      },
      {"mass is [2, 2, 9]", "[2, 2, 20]"});
}

/// A user's tile source of five tokens, whose one channel is |index - 3|.
struct FiveTokens {
  using Value = float;
  using Space = attn::Host;

  std::int32_t stride;

  static attn::SourceShape shape() { return {1, 1, 5, 1, 1}; }
  static std::int32_t count(attn::Head /*head*/) { return 5; }
  std::int32_t position(attn::Head /*head*/, std::int32_t index) const { return 9 + stride * index; }
  static float key(attn::Head /*head*/, std::int32_t index, std::int32_t /*channel*/) {
    return static_cast<float>(std::abs(index - 3));
  }
  static float value(attn::Head head, std::int32_t index, std::int32_t channel) {
    return key(head, index, channel);
  }
};

TEST_CASE("any tile source can be chosen from, if its positions rise") {
  CHECK(listed(sel::choose(kExact, causal(), FiveTokens{2}, sel::L2Norm{}, sel::Count{2})) == Heads{{3, 4}});
  check_error_line<attn::ArgumentError>(
      [&] { sel::choose(kExact, causal(), FiveTokens{-1}, sel::L2Norm{}, sel::Count{2}); },
      {"rising positions"});
}

TEST_CASE("recent mass is refused under a policy that reads q_index, unless the queries keep theirs") {
  const Text text(12);
  const auto kept = [&](const auto& spec, std::int64_t window) {
    DenseCache<float> cache({.queries = 12});
    text.read(kExact, spec, cache, 12);
    return sel::score(kExact, spec, cache, sel::Vatp{.history = window});
  };
  const auto top_left = attn::spec().mask(attn::mask::CausalTopLeft{});
  const auto tilted = causal().score([](float x, attn::Site s) { return x * static_cast<float>(s.q_index); });
  CHECK(same_bits(kept(top_left, 12), kept(causal(), 12)));
  check_error_line<attn::ArgumentError>([&] { kept(top_left, 4); }, {"q_index", "q_pos"});
  check_error_line<attn::ArgumentError>([&] { kept(tilted, 4); }, {"q_index", "q_pos"});
}

TEST_CASE("under MLA, recent mass has the layer's scale, whatever spec eviction is given") {
  const auto spec = causal().position(attn::position::Rope{{.dim = 8}});
  const auto unscaled = random_layer(kExact, small_mla(), spec);
  for (const auto& layer : {unscaled, unscaled.with_spec(spec.scale(0.7))}) {
    auto cache = layer.cache(attn::cache::Dense{}, {.mass = true, .queries = 9});
    layer(noise({1, 9, kRandomLayerWidth}, 1), cache);
    const auto expected = sel::score(kExact, spec, cache, sel::Vatp{});
    for (const auto& given : {spec, spec.scale(layer.scale())})
      CHECK(max_gap(sel::score(kExact, given, cache, sel::Vatp{.history = 9}), expected) < 1e-4);
  }
}

}  // namespace eviction_tests
