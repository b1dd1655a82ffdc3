#pragma once

// Cases small enough to work out by hand, on one head whose projections pick channels of x.

#include <cmath>

#include "blend/fixture.hpp"

namespace blend_tests {

/// x is [q, k, v], each of two channels.
template <class B, class S>
auto bare_layer(const B& backend, const S& spec) {
  const auto picking = [](std::int64_t first, std::int64_t width) {
    Tensor<float> weight({2, width});
    weight(0, first) = weight(1, first + 1) = 1;
    return attn::Linear<float>{weight};
  };
  return attn::Attention{
      backend, Gqa{{.heads = 1, .kv_heads = 1, .dim = 2}}, spec,
      attn::Projections<float>{
          .query = picking(0, 6), .key = picking(2, 6), .value = picking(4, 6), .output = picking(0, 2)}};
}

struct OneAndFour {
  ATTN_HD float operator()(const auto& token) const { return token.position() % 3 == 1 ? 1.0F : 0.0F; }
};

TEST_CASE_TEMPLATE("blend: of six keys, queries at 1 and 4 see two and five", B, attn::Reference, attn::Cpu) {
  const auto layer = bare_layer(B{}, causal(Rope{{.dim = 2}}));
  Tensor<float> x({1, 6, 6});
  for (std::int64_t j = 0; j < 6; ++j) x(0, j, 4) = static_cast<float>(j);
  attn::ChunkKv<float> chunk;
  layer(x, chunk);

  attn::Blend blend(B{}, {.layers = 1}, OneAndFour{}, sel::Recompute{.share = 0.34, .layer = 0});
  auto cache = layer.cache();
  CHECK(max_gap(blend(layer, x, {&chunk}, cache), {0.5, 0, 2, 0}) < 1e-6);
  CHECK(elements(blend.positions()) == Ints{1, 4});
}

/// The key (1, 0), prefilled at `from` and reused at `to` in a second layer, where nothing recomputes it.
inline Tensor<float> moved_key(const Rope& rope, std::int64_t from, std::int64_t to) {
  const auto layer = bare_layer(attn::Cpu{}, causal(rope));
  const auto x = tensor({1, 1, 6}, {0, 0, 1, 0, 0, 0});
  attn::ChunkKv<float> chunk;
  layer(x, chunk, {.first_position = from});

  attn::Blend blend(attn::Cpu{}, {.layers = 2}, sel::Hkvd{}, sel::Recompute::none());
  std::vector caches(2, layer.cache());
  for (auto& cache : caches) cache.move_to(attn::Cpu{}, layer.spec(), to);
  blend(layer, x, {&chunk}, caches[0]);
  blend(layer, blend.remaining(x), {&chunk}, caches[1]);
  return attn::to_host(caches[1].keys());
}

TEST_CASE("blend: a move is a pure rotation, which does not apply YaRN's factor again") {
  CHECK(max_gap(moved_key(Rope{{.dim = 2}}, 2, 5), {0.283662, -0.958924}) < 1e-6);
  const Rope scaled{{.dim = 2}, position::Yarn{.factor = 4, .trained_length = 32768}};
  CHECK(max_gap(moved_key(scaled, 5, 2), {-0.473837, 1.035353}) < 1e-6);
}

/// Writes each token's HKVD score to `scores` too.
struct Noting {
  sel::Hkvd hkvd;
  float* scores;

  float operator()(const auto& token) const { return scores[token.position()] = hkvd(token); }
};

TEST_CASE("blend: values and keys deviate at other tokens, and the keys' matter to attention") {
  const auto spec = attn::spec().mask(attn::mask::Causal{});
  const auto layer = bare_layer(attn::Reference{}, spec);
  const auto x =
      tensor({1, 8, 6}, {1, 0, 1, 0,  0.1, 0, 0, 1,  0, 2, 1,  0, 1, 1,  -1, 1, 2, -2, -1, 1,  3, 1, 0, 1,  //
                         1, 0, 0, -1, 1,   1, 0, -1, 1, 2, -3, 1, 1, -1, -2, 0, 1, 0,  0,  -2, 1, 1, 0, 2});
  attn::ChunkKv<float> exact;
  layer(x, exact);
  attn::ChunkKv<float> stale;
  layer(x.view().slice(1, 0, 6), stale);
  const auto set = [](Tensor<float>& rows, int token, float first, float second) {
    rows(0, 0, token, 0) = first;
    rows(0, 0, token, 1) = second;
  };
  set(stale.keys, 3, 1, 1);
  set(stale.keys, 5, 1, 1);
  set(stale.values, 3, 1, 1);
  set(stale.values, 4, 2, 3);
  set(stale.values, 5, -3, -1);

  // Layer 0 picks; layer 1 then mends only the picked tokens.
  std::vector<float> scores(6);
  Ints positions;
  const auto attention_deviation = [&](sel::Deviation of, double share) {
    attn::Blend blend(attn::Reference{}, {.layers = 2, .check_chunks = false}, Noting{{of}, scores.data()},
                      sel::Recompute{.share = share, .layer = 0});
    std::vector caches(2, layer.cache(attn::cache::Dense{}, attn::Needs{.queries = 2}));
    blend(layer, x, {&stale}, caches[0]);
    blend(layer, blend.remaining(x), {&stale}, caches[1]);
    positions = elements(blend.positions());
    const auto blended = attn::weights(attn::Reference{}, spec, caches[1].queries(), caches[1]);
    const auto full = attn::weights(attn::Reference{}, spec, caches[1].queries(), exact.keys);
    double squares = 0;
    for (std::int64_t i = 0; i < full.size(); ++i) squares += std::pow(blended.data()[i] - full.data()[i], 2);
    return std::sqrt(squares);
  };
  CHECK(std::fabs(attention_deviation(sel::Deviation::Values, 0) - 0.3293) < 1e-4);
  CHECK(std::fabs(attention_deviation(sel::Deviation::Values, 0.34) - 0.3190) < 1e-4);
  CHECK(scores == std::vector<float>{0, 0, 0, 1, 5, 4});
  CHECK(positions == Ints{4, 5, 6, 7});
  CHECK(attention_deviation(sel::Deviation::Keys, 0.34) == 0);
  CHECK(scores == std::vector<float>{0, 0, 0, 4, 0, 1});
  CHECK(positions == Ints{3, 5, 6, 7});
  attention_deviation(sel::Deviation::Both, 0.34);
  CHECK(scores == std::vector<float>{0, 0, 0, 5, 5, 5});
}

}  // namespace blend_tests
