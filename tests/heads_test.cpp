// The head variants and cross-attention. The lab's tests check MLA and cross-attention against transformers
// and PyTorch.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/head_variants.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace heads_test::variants {

Tensor<double> identity(std::int64_t size) {
  Tensor<double> matrix({size, size});
  for (std::int64_t i = 0; i < size; ++i) matrix(i, i) = 1;
  return matrix;
}

TEST_CASE("each variant's prefill, decode and further chunks match one pass of the reference in double") {
  for_each_variant([](const auto& heads) {
    for (const Rope& rope : {Rope{{.dim = 8}}, yarn(), dynamic()}) {
      const auto layer = random_layer(attn::Cpu{}, heads, causal(rope));
      const auto exact = random_layer<double>(kExact, heads, causal(rope));
      const auto x = tokens<float>(70);
      const auto wide = tokens(70);
      CHECK(max_gap(layer(x), exact(wide)) < kFloatRounding);
      auto cache = layer.cache();
      for (const std::int64_t count : {40, 1, 0, 1, 28}) {
        const std::int64_t first = cache.seen();
        const auto so_far = exact(wide.view().slice(1, 0, first + count));
        CHECK(max_gap(layer(x.view().slice(1, first, count), cache), so_far.view().slice(1, first, count)) <
              kFloatRounding);
      }
      CHECK(cache.bytes().payload ==
            attn::heads::cache_bytes(heads, {.batch = 2, .tokens = 70, .element_bytes = 4}));
    }
  });
}

TEST_CASE("each variant takes an input without tokens or sequences") {
  for_each_variant([](const auto& heads) {
    const auto layer = random_layer(attn::Cpu{}, heads, causal());
    for (const attn::Shape& shape :
         {attn::Shape{2, 0, kRandomLayerWidth}, attn::Shape{0, 5, kRandomLayerWidth}}) {
      auto cache = layer.cache();
      CHECK(layer(Tensor<float>(shape)).shape() == shape);
      CHECK(layer(Tensor<float>(shape), cache).shape() == shape);
    }
  });
}

TEST_CASE("K = V gives the weighted mean of the keys") {
  const attn::Attention layer{
      kExact, SharedKv{{.heads = 1, .kv_heads = 1, .dim = 2}}, attn::spec(),
      attn::Projections<double>{.query = {identity(2)}, .key = {identity(2)}, .output = {identity(2)}}};
  const auto y =
      layer.cross(tensor<double>({1, 1, 2}, {1, 2}), tensor<double>({1, 4, 2}, {1, 0, 0, 1, 1, 1, -1, 0}));
  CHECK(max_gap(y, {0.65951, 0.83166}) < 1e-5);
}

TEST_CASE("with RoPE, a shared value is the key's unrotated part, or all of it as seen from the query") {
  // The query (1, 0, 0) at position 3 reads (1, 0, 2) at 0 and (1, 0, 5) at 1. The one frequency is 1.
  const double factor = 1.5;
  const double far = std::exp(factor * factor * std::cos(3.0));
  const double near = std::exp(factor * factor * std::cos(2.0));
  const auto mean = [&](double at_0, double at_1) { return (far * at_0 + near * at_1) / (far + near); };
  const auto output = [&](bool rotated_values) {
    const SharedKv heads{
        {.heads = 1, .kv_heads = 1, .dim = 3, .rope_dim = 2, .rotated_values = rotated_values}};
    const attn::Attention layer{
        kExact, heads, causal(Rope{{.dim = 2, .attention_factor = factor}}).scale(1),
        attn::Projections<double>{
            .query = {identity(3)}, .key = {identity(3)}, .output = {identity(heads.value_dim())}}};
    return layer.cross(tensor<double>({1, 1, 3}, {1, 0, 0}), tensor<double>({1, 2, 3}, {1, 0, 2, 1, 0, 5}),
                       3);
  };
  CHECK(max_gap(output(false), {mean(2, 5)}) < kDoubleRounding);
  CHECK(max_gap(output(true), {mean(std::cos(3.0), std::cos(2.0)), -mean(std::sin(3.0), std::sin(2.0)),
                               mean(2, 5)}) < kDoubleRounding);
}

TEST_CASE("MLA's scale comes from a head's 192 dimensions and YaRN's correction, unless the spec has one") {
  const Mla heads{{.heads = 1, .q_rank = 0}};
  const Rope rope{
      {.dim = 64},
      position::Yarn{.factor = 40, .trained_length = 4096, .mscale = 0.707, .mscale_all_dim = 0.707}};
  const auto plain = random_layer<double>(kExact, heads, causal(Rope{{.dim = 64}}));
  const auto layer = plain.with_spec(plain.spec().without_position().position(rope));
  CHECK(plain.scale() == doctest::Approx(0.0721688));
  CHECK(layer.scale() == doctest::Approx(0.114721));
  const auto x = tokens(5);
  CHECK(max_gap(layer(x), layer.with_spec(causal(rope).scale(0.1147213868))(x)) < 1e-8);
  CHECK(max_gap(layer(x), layer.with_spec(causal(rope).scale(0.0721688))(x)) > 0.1);
}

TEST_CASE("MLA expands a prompt, and absorbs a token or a short chunk on a long cache") {
  const Mla heads{{}};
  CHECK(heads.form_for(4096, 4096) == MlaForm::Expanded);
  CHECK(heads.form_for(1, 1) == MlaForm::Absorbed);
  CHECK(heads.form_for(1, 4096) == MlaForm::Absorbed);
  // Expanding a cached token takes 512 * 256 products, and saves 1088 - 320 for each query: 170.7 break even.
  CHECK(heads.form_for(170, 1000000) == MlaForm::Absorbed);
  CHECK(heads.form_for(171, 1000000) == MlaForm::Expanded);
  CHECK(Mla{{.form = MlaForm::Absorbed}}.form_for(4096, 4096) == MlaForm::Absorbed);
  CHECK(Mla{{.form = MlaForm::Expanded}}.form_for(1, 4096) == MlaForm::Expanded);
}

/// In each of its roles it reads the KV head; as a mask and a modifier, the query head too.
struct ByKvHead {
  struct Mask {
    bool operator()(attn::Site s) const { return (s.k_pos + s.head) % 3 != s.kv_head; }
    static attn::Coverage classify(const attn::TileBounds& tile) {
      return tile.kv_head > 0 ? attn::Coverage::Empty : attn::Coverage::Partial;
    }
  };
  struct Modifier {
    float operator()(float score, attn::Site s) const {
      return score / static_cast<float>(1 + s.kv_head + s.head);
    }
  };
  struct Rotation {
    static attn::Pairing pairing() { return {.dim = 4}; }
    static double angle(int pair, attn::RotarySite s) { return s.position / (1.0 + pair + s.kv_head); }
  };
};

TEST_CASE("policies see one KV head in both of MLA's forms") {
  const auto spec = attn::spec()
                        .position(ByKvHead::Rotation{}, position::Alibi{3})
                        .mask(ByKvHead::Mask{})
                        .score(ByKvHead::Modifier{})
                        .score(attn::score::Sinks{0.5, 1.0, -1.0});
  const auto absorbed = random_layer(attn::Cpu{}, small_mla(MlaForm::Absorbed), spec);
  const auto expanded = random_layer(attn::Cpu{}, small_mla(MlaForm::Expanded), spec);
  const auto x = tokens<float>(40);
  auto cache = expanded.cache();
  CHECK(max_gap(expanded(x), absorbed(x)) < kFloatRounding);
  CHECK(max_gap(expanded(x, cache), absorbed(x)) < kFloatRounding);

  const auto grouped = attn::spec().position(position::GroupedRope{{.dim = 8}, 3});
  for (const MlaForm form : {MlaForm::Absorbed, MlaForm::Expanded}) {
    check_error_line<ShapeError>([&] { random_layer<double>(kExact, small_mla(form), grouped)(tokens(4)); },
                                 {"groups is 3", "1 KV heads"});
  }
}

template <class Scorer>
void check_forms_evict_alike(const Scorer& scorer) {
  const auto absorbed = random_layer<double>(kExact, small_mla(MlaForm::Absorbed), causal(yarn()));
  const auto expanded = random_layer<double>(kExact, small_mla(MlaForm::Expanded), causal(yarn()));
  auto one = absorbed.cache(Dense{}, scorer, sel::Count{12}, {.when = sel::When::Always});
  auto other = expanded.cache(Dense{}, scorer, sel::Count{12}, {.when = sel::When::Always});
  std::uint32_t seed = 0;
  for (const std::int64_t count : {30, 1, 7, 1}) {
    const auto x = tokens(count, ++seed);
    CHECK(max_gap(absorbed(x, one), expanded(x, other)) < kDoubleRounding);
    CHECK(elements(one.positions()) == elements(other.positions()));
    CHECK(one.bytes().payload ==
          attn::heads::cache_bytes(small_mla(),
                                   {.batch = 2, .tokens = one.seen(), .element_bytes = 8, .window = 12}));
  }
}

TEST_CASE("both of MLA's forms evict the same latents, and read the survivors alike") {
  check_forms_evict_alike(sel::H2O{});
  check_forms_evict_alike(sel::SnapKv{.window = 4});
  check_forms_evict_alike(sel::StreamingLlm{});
}

TEST_CASE("scorers weigh MLA's latents under the layer's scale, though the spec has none") {
  const auto layer = random_layer<double>(kExact, small_mla(), causal(yarn()));
  const auto stated = layer.with_spec(causal(yarn()).scale(layer.scale()));
  const sel::SnapKv scorer{.window = 4};
  auto cache = layer.cache(Dense{}, scorer.needs() | attn::Needs{.mass = true});
  auto twin = cache;
  layer(tokens(20), cache);
  stated(tokens(20), twin);
  double total = 0;
  for (const double mass : elements(cache.mass())) total += mass;
  CHECK(total == doctest::Approx(2 * 20).epsilon(kDoubleRounding));  // 1 for each query
  CHECK(max_gap(sel::score(kExact, layer.spec(), cache, scorer),
                sel::score(kExact, stated.spec(), twin, scorer)) < 1e-7);
}

TEST_CASE("after eviction each variant attends as if a mask hid the evicted tokens") {
  struct Survivors {
    bool operator()(attn::Site s) const { return s.k_pos < 2 || s.k_pos >= 14; }
  };
  for_each_variant([](const auto& heads) {
    const auto layer = random_layer<double>(kExact, heads, causal(yarn()));
    const auto x = tokens(25);
    auto cache = layer.cache(Dense{}, sel::StreamingLlm{.sinks = 2, .renumber = false}, sel::Count{8});
    layer(x.view().slice(1, 0, 20), cache);
    const auto masked = layer.with_spec(layer.spec().mask(Survivors{}))(x);
    CHECK(max_gap(layer(x.view().slice(1, 20, 5), cache), masked.view().slice(1, 20, 5)) < kDoubleRounding);
  });
}

TEST_CASE("a cache that renumbers its tokens acts as a text of the survivors alone") {
  for_each_variant([](const auto& heads) {
    const auto layer = random_layer<double>(kExact, heads, causal(dynamic()));
    const auto x = tokens(25);
    auto cache = layer.cache(Dense{}, sel::StreamingLlm{.sinks = 0}, sel::Count{8});
    layer(x.view().slice(1, 0, 20), cache);
    const auto alone = layer(x.view().slice(1, 12, 13));
    CHECK(max_gap(layer(x.view().slice(1, 20, 5), cache), alone.view().slice(1, 8, 5)) < kDoubleRounding);
  });
}

TEST_CASE("cross-attention to a sequence's own cache, from any position, is its self-attention") {
  for_each_variant([](const auto& heads) {
    const auto layer = random_layer<double>(kExact, heads, causal(yarn()));
    const auto x = tokens(12);
    const auto expected = layer(x);
    const auto cache = layer.cache_of(x);
    CHECK(max_gap(layer.cross(x, cache), expected) < kDoubleRounding);
    CHECK(max_gap(layer.cross(x.view().slice(1, 4, 3), cache, 4), expected.view().slice(1, 4, 3)) <
          kDoubleRounding);
  });
}

TEST_CASE("a call that fails after appending takes its tokens back, in each variant") {
  for_each_variant([](const auto& heads) {
    const auto layer = random_layer<double>(kExact, heads, causal());
    auto cache = layer.cache_of(tokens(6));
    auto untouched = cache;
    const auto broken = layer.with_spec(causal().score(attn::score::Sinks{1.0}));
    check_error_line<ShapeError>([&] { broken(tokens(9, 9), cache); }, {"Sinks has 1 logits"});
    CHECK(cache.bytes().total() == untouched.bytes().total());
    CHECK(same_bits(layer(tokens(2, 8), cache), layer(tokens(2, 8), untouched)));
  });
}

TEST_CASE("pooling heads that are already equal loses nothing, with K = V too") {
  const auto few = random_layer<double>(kExact, small_shared_kv(true), causal());
  auto weights = few.weights();
  const auto twice = [](const Tensor<double>& part, const attn::Shape& shape) {
    const std::int64_t head = part.size() / 2;
    Tensor<double> repeated(shape);
    for (std::int64_t i = 0; i < repeated.size(); ++i)
      repeated.data()[i] = part.data()[i / (2 * head) * head + i % head];
    return repeated;
  };
  weights.key = {twice(weights.key.weight.tensor(), {72, kRandomLayerWidth}), twice(weights.key.bias, {72})};
  const attn::Attention many{kExact, few.heads().with_kv_heads(4), causal(), weights};
  CHECK(max_gap(many(tokens(9)), few(tokens(9))) < kDoubleRounding);
  CHECK(same_bits(many.pooled(2)(tokens(9)), few(tokens(9))));
}

TEST_CASE("cache sizes have their known values") {
  using attn::heads::cache_bytes;
  const Gqa llama{{.heads = 64, .kv_heads = 8, .dim = 128}};
  CHECK(cache_bytes(llama, {.layers = 80, .batch = 8, .tokens = 1000}) == 2'621'440'000);
  CHECK(cache_bytes(llama, {.layers = 80, .batch = 8, .tokens = 5000, .window = 1000}) == 2'621'440'000);
  CHECK(cache_bytes(llama, {.tokens = 0}) == 0);
  CHECK(cache_bytes(attn::heads::Mha{{.heads = 128, .dim = 128}}, {}) == 65'536);
  CHECK(cache_bytes(Mla{{}}, {}) == 1'152);
  CHECK(attn::heads::Mqa{{.heads = 8, .dim = 64, .value_dim = 32}}.cache_width() == 96);
  CHECK(small_shared_kv(false).cache_width() == 2 * 18);
  check_error_line<ArgumentError>([&] { cache_bytes(llama, {.batch = 1 << 30, .tokens = 1 << 30}); },
                                  {"overflow"});
  check_error_line<ArgumentError>([&] { cache_bytes(llama, {.tokens = -1}); }, {"tokens is -1"});
  check_error_line<ArgumentError>([&] { cache_bytes(llama, {.window = 0}); }, {"window is 0"});
}

TEST_CASE("impossible heads, and weights or rotations that do not fit them, are named") {
  check_error_line<ShapeError>([] { return Mla{{.rope_dim = 63}}; }, {"rope_dim is 63", "even"});
  check_error_line<ShapeError>([] { return Mla{{.kv_rank = 0}}; }, {"kv_rank is 0"});
  check_error_line<ShapeError>([] { return Gqa{{1, 1, 4, -1}}; }, {"value_dim is -1"});
  check_error_line<ShapeError>([] { return SharedKv{{.heads = 1, .kv_heads = 1, .dim = 8, .rope_dim = 8}}; },
                               {"rope_dim is 8", "0 to 7"});

  const auto mla = random_layer<double>(kExact, small_mla(), causal());
  const auto shared = random_layer<double>(kExact, small_shared_kv(false), causal());
  check_error_line<ShapeError>([&] { return mla.with_spec(causal(Rope{{.dim = 10}})); },
                               {"dim is 10", "rope_dim, 8"});
  check_error_line<ShapeError>([&] { return shared.with_spec(causal(Rope{{.dim = 10}})); },
                               {"dim is 10", "rope_dim, 8"});

  const auto rebuilt = [](const auto& heads, const auto& weights) {
    return [=] { return attn::Attention{kExact, heads, causal(), weights}; };
  };
  check_error_line<ArgumentError>(rebuilt(Mla{{3, 0, 20, 10, 8, 6}}, mla.weights()),
                                  {"query_down", "q_rank is 0"});
  check_error_line<ShapeError>(rebuilt(Mla{{3, 14, 20, 10, 8, 7}}, mla.weights()),
                               {"kv_up is [48, 20]", "[51, 20]"});
  auto weights = shared.weights();
  weights.norm_epsilon = -1;
  check_error_line<ArgumentError>(rebuilt(shared.heads(), weights), {"norm_epsilon is -1"});
  weights.value = weights.key;
  check_error_line<ArgumentError>(rebuilt(shared.heads(), weights), {"value was given"});
}

TEST_CASE("a cache of other heads, and other sequences that do not fit, are named") {
  const auto mla = random_layer<double>(kExact, small_mla(MlaForm::Expanded), causal());
  const auto mqa = random_layer<double>(kExact, Gqa{{3, 1, 28, 20}}, causal());
  const auto gqa = random_layer<double>(kExact, unequal_dims(), causal());
  const auto x = tokens(3);
  auto cache = mla.cache_of(x);
  check_error_line<ArgumentError>([&] { mqa(x, cache); }, {"v is a tensor", "ValuesInKeys"});
  check_error_line<ShapeError>([&] { gqa.cross(x, gqa.pooled(1).cache_of(x)); },
                               {"[1, 16, 5]", "[2, 16, 5]"});
  check_error_line<ShapeError>([&] { mla.cross(x, Tensor<double>({2, 3, 5})); }, {"other is [2, 3, 5]"});
  check_error_line<ShapeError>([&] { mla.cross(x.view().slice(0, 0, 1), cache); }, {"batch of 1"});
  check_error_line<ArgumentError>([&] { mla.cross(x, cache, -1); }, {"first_position is -1"});
  check_error_line<ArgumentError>([&] { mla.with_spec(causal(yarn())).cross(x, cache); }, {"another"});
  check_error_line<ShapeError>([&] { cache.append(kExact, causal(), cache.keys(), attn::ValuesInKeys{29}); },
                               {"dim is 29", "28"});
}

}  // namespace heads_test::variants
