#pragma once

// FastGen's ladder, and the mass that it is climbed by.

#include "eviction/fixture.hpp"

namespace eviction_tests {

/// Token 0 is special, and token 4 punctuation.
inline sel::FastGen labelled(double recovery) {
  sel::FastGen scorer{{std::vector<sel::TokenKind>(8)}, recovery};
  scorer.kinds[0][0] = sel::TokenKind::Special;
  scorer.kinds[0][4] = sel::TokenKind::Punctuation;
  return scorer;
}

TEST_CASE_TEMPLATE("FastGen takes the first rung that recovers enough", B, attn::Reference, attn::Cpu) {
  const std::vector<double> recoveries{0.2843, 0.4512, 0.7018, 0.9000};
  const Heads rungs{{0}, {0, 4}, {0, 1, 4}, {0, 1, 4, 6, 7}, {0, 1, 2, 3, 4, 5, 6, 7}};
  const auto cache = eight_tokens<B>(labelled(1).needs(), 4);
  const auto kept = [&](double recovery) {
    return listed(sel::choose(B{}, causal(), cache, labelled(recovery), sel::NoBudget{})).front();
  };
  for (std::size_t rung = 0; rung < recoveries.size(); ++rung) {
    CHECK(kept(recoveries[rung] - 1e-4) == rungs[rung]);
    CHECK(kept(recoveries[rung] + 1e-4) == rungs[rung + 1]);
  }
  CHECK(kept(0.85) == rungs[3]);
}

TEST_CASE("FastGen keeps its rung and its window in decoding, and updates the tokens") {
  sel::FastGen scorer = labelled(0.85);
  auto cache = eight_tokens<attn::Reference>(scorer.needs());
  check_error_line<attn::ArgumentError>([&] { sel::evict(kExact, causal(), cache, scorer, sel::Count{4}); },
                                        {"NoBudget"});
  sel::evict(kExact, causal(), cache, scorer, sel::NoBudget{});
  CHECK(!cache.queries().given());

  const auto decode = [&](sel::TokenKind kind, double pull) {
    // With a pull, the new token takes all of its own query's attention; otherwise all tokens share it.
    const auto x = tensor({1, 1, 1, 2}, {-pull, -pull});
    step(kExact, causal(), cache, x, x, x);
    scorer.kinds[0].push_back(kind);
    sel::evict(kExact, causal(), cache, scorer, sel::NoBudget{});
    return held(cache).front();
  };
  CHECK(decode(sel::TokenKind::Punctuation, 0) == Ints{0, 1, 4, 7, 8});
  CHECK(decode(sel::TokenKind::Other, 0) == Ints{0, 1, 4, 8, 9});
  CHECK(decode(sel::TokenKind::Other, 9) == Ints{0, 1, 4, 8, 9, 10});
  CHECK(decode(sel::TokenKind::Other, 0) == Ints{0, 1, 4, 8, 10, 11});
  CHECK(decode(sel::TokenKind::Other, 0) == Ints{0, 1, 4, 8, 11, 12});
}

TEST_CASE("each head climbs FastGen's ladder by itself") {
  // The first head attends to token 0 alone, and the second to all alike.
  Tensor<float> k({1, 2, 8, 1});
  k(0, 0, 0, 0) = 30;
  const sel::FastGen scorer = labelled(0.95);
  DenseCache<float> cache(scorer.needs());
  step(kExact, causal(), cache, filled(k.shape(), 1), k, k);
  sel::evict(kExact, causal(), cache, scorer, sel::NoBudget{});
  CHECK(held(cache) == Heads{{0}, {0, 1, 2, 3, 4, 5, 6, 7}});
  CHECK(cache.bytes().payload == 9 * 8);
}

struct DistantMass {
  double share;

  attn::Needs needs() const { return {.queries = attn::Needs::kAllQueries, .distance = share}; }
  float operator()(const auto& token) const { return token.distant_mass(); }
};

TEST_CASE_TEMPLATE("distant mass is the sum of the weights that far below the diagonal", B, attn::Reference,
                   attn::Cpu) {
  constexpr int kTokens = 75;
  const auto spec = rotary().position(attn::position::Alibi{4}).mask(attn::mask::Window{60});
  const Text text(kTokens, 10);
  const auto weights = attn::weights(kExact, spec, text.q, text.k);
  for (const int distance : {0, 21, 32, 50}) {
    Tensor<double> expected({2, 2, kTokens});
    for (int head = 0; head < 8; ++head) {
      for (int query = 0; query < kTokens; ++query) {
        for (int key = 0; key + distance <= query; ++key)
          expected(head / 4, head % 4 / 2, key) += weights(head / 4, head % 4, query, key) / 2;
      }
    }
    const DistantMass scorer{distance / double{kTokens}};
    DenseCache<float> cache(scorer.needs() | attn::Needs{.renumber = distance == 21});
    text.read(B{}, spec, cache, 40);
    text.read(B{}, spec, cache, kTokens - 40);
    CHECK(max_gap(sel::score(B{}, spec, cache, scorer), expected) < 5e-6);
  }
}

}  // namespace eviction_tests
