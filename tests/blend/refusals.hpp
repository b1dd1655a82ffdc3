#pragma once

// What a blend refuses, and that a refusal loses nothing.

#include "blend/fixture.hpp"

namespace blend_tests {

TEST_CASE("blend: a rotation that follows the length takes chunks of the text's frequencies alone") {
  const auto model = on_cpu(dynamic_ntk());
  const auto blend = model.blend(sel::Hkvd{}, {.share = 1});
  const auto x = text();
  check_error_line<ArgumentError>(
      [&] { return model.blended(blend, x, model.chunks(x, sizes())); },
      {"chunk 0", "frequency 0.316228", "pair 1", "length 34", "ChunkOptions::length"});
  check_error_line<ArgumentError>(
      [&] { return model.blended(blend, x, model.chunks(x, sizes(), {.length = 33})); },
      {"chunk 0", "length 34"});
  const auto fixed = on_cpu(dynamic_ntk().at_length(kTokens));
  CHECK(same_bits(model.blended(blend, x, fixed.chunks(x, sizes())), model.read(x)));

  // Up to the trained length, the frequencies are the same.
  const auto brief = text(20);
  CHECK(same_bits(model.blended(blend, brief, model.chunks(brief, {9, 8})), model.read(brief)));
}

TEST_CASE("blend: chunks of other tokens, shapes or rotations are named") {
  const auto model = on_cpu();
  const auto blend = model.blend(sel::Hkvd{}, {});
  const auto x = text();
  const auto refuses = [&](const auto& chunks) { return [&] { return model.blended(blend, x, chunks); }; };

  auto other = x;
  other(1, 12, 0) += 0.01F;
  check_error_line<ArgumentError>(refuses(model.chunks(other, sizes())),
                                  {"token 3 of chunk 1", "same tokens"});
  auto spoiled = model.chunks(x, sizes());
  spoiled[2][0].values(0, 1, 6, 4) = kNan;
  check_error_line<ArgumentError>(refuses(spoiled), {"token 6 of chunk 2"});
  check_error_line<ArgumentError>(refuses(on_cpu(Rope{{.dim = 8, .base = 500}}).chunks(x, sizes())),
                                  {"chunk 0", "frequency"});
  check_error_line<ArgumentError>(refuses(on_cpu(Rope{{.dim = 4}}).chunks(x, sizes())),
                                  {"2 rotary frequencies", "layer's 4"});
  check_error_line<ShapeError>(refuses(on_cpu(plain_rope(), grouped(1)).chunks(x, sizes())),
                               {"chunk 0 has keys [2, 1, 9, 16]", "expected [2, 2, 9, 16]"});
  const auto longer = text(40);
  check_error_line<ShapeError>(refuses(model.chunks(longer, {20, 20})), {"x is [2, 34, 24]", "40 tokens"});
}

TEST_CASE("blend: in f16, a chunk may be off by rounding, but not by a hundredth") {
  using attn::f16;
  const auto layer = random_layer<f16>(attn::Reference{}, grouped(), attn::spec());
  const auto x = text<f16>();
  const auto blend_scaled = [&](float factor) {
    attn::ChunkKv<f16> chunk;
    layer(x, chunk);
    for (f16& key : chunk.keys) key = attn::detail::convert<f16>(factor * attn::detail::convert<float>(key));
    auto cache = layer.cache();
    return attn::Blend<attn::Reference, f16>({}, {.layers = 2})(layer, x, {&chunk}, cache);
  };
  CHECK(same_bits(blend_scaled(1.002F), layer(x)));
  check_error_line<ArgumentError>([&] { return blend_scaled(1.01F); }, {"token 0 of chunk 0"});
}

TEST_CASE("blend: options out of range are named") {
  const auto model = on_cpu();
  const auto with = [&](sel::Recompute recompute) {
    return [=] { return model.blend(sel::Hkvd{}, recompute); };
  };
  check_error_line<ArgumentError>(with({.share = 15}), {"share is 15", "0 to 1"});
  check_error_line<ArgumentError>(with({.share = kNan}), {"share is nan"});
  check_error_line<ArgumentError>(with({.layer = 4}), {"layer is 4", "0 to 3"});
  check_error_line<ArgumentError>(with({.first_share = 0.1}), {"first_share is 0.1", "0.15 to 1"});
  check_error_line<ArgumentError>([] { return attn::Blend(attn::Cpu{}, {}); }, {"layers is 0"});

  const auto x = text();
  check_error_line<ArgumentError>([&] { return model.chunk(x, {.lead = 35}); }, {"lead is 35", "0 to 34"});
  check_error_line<ArgumentError>([&] { return model.chunk(x, {.length = 3}); }, {"length is 3"});
  check_error_line<ArgumentError>([&] { return model.chunk(x, {.first_position = -1}); }, {"position is -1"});
}

TEST_CASE("blend: a cache may keep no more queries than the question has") {
  const auto model = on_cpu();
  const auto x = text();
  auto caches = model.caches(attn::cache::Dense{}, sel::SnapKv{.window = 5}, sel::Count{10});
  auto blend = model.blend(sel::Hkvd{}, {});
  check_error_line<ArgumentError>([&] { return model.blended(blend, x, model.chunks(x, sizes()), caches); },
                                  {"keeps 5 queries", "question's 4"});
}

TEST_CASE("blend: the question's queries are kept with their q_index in the whole text") {
  const auto bias = noise({1, 1, kTokens, kTokens}, 3);
  const BlendStack start(random_layer(attn::Reference{}, grouped(), causal()));
  const BlendStack model(start.layer().with_spec(causal().score(attn::score::Bias{bias.view()})));
  const auto x = text();
  auto caches = model.caches(attn::cache::Dense{}, attn::Needs{.queries = 4});
  auto full = caches;
  model.read(x, full);
  auto blend = model.blend(sel::Random{}, {.layer = 3});
  model.blended(blend, x, start.chunks(x, sizes()), caches);
  CHECK(max_gap(caches[3].queries(), full[3].queries()) < kRounding);
  CHECK(elements(caches[3].records().query_indices()) == Ints{30, 31, 32, 33});
}

struct ScoresNan {
  const bool* is_broken;

  float operator()(const auto& token) const { return *is_broken ? kNan : token.value_deviation(); }
};

TEST_CASE("blend: a failed layer leaves the blend and the cache as they were") {
  const auto model = on_cpu();
  const auto& layer = model.layer();
  const auto x = text();
  const auto chunks = model.chunks(x, sizes());
  bool is_broken = true;
  auto blend = model.blend(ScoresNan{&is_broken}, {});
  auto caches = model.caches();
  const auto step = [&](const auto& parts, auto& cache) { return blend(layer, x, parts, cache); };
  const auto parts = [&](std::size_t i) { return decltype(model)::of_layer(chunks, i); };

  check_error_line<ArgumentError>([&] { return blend.remaining(x); }, {"no layer has run"});
  auto recording = layer.cache(attn::cache::Dense{}, attn::Needs{.mass = true});
  check_error_line<ArgumentError>([&] { return step(parts(0), recording); }, {"made with mass"});
  auto foreign = on_cpu(yarn()).caches();
  on_cpu(yarn()).read(x.view().slice(1, 0, 2), foreign);
  check_error_line<ArgumentError>([&] { return step(parts(0), foreign[0]); }, {"rotation"});
  check_error_line<ArgumentError>([&] { return step(decltype(parts(0)){nullptr}, caches[0]); },
                                  {"chunk 0 is null"});
  step(parts(0), caches[0]);

  check_error_line<ArgumentError>([&] { return step(parts(1), caches[0]); },
                                  {"in layer 1", "a cache for each layer"});
  check_error_line<ArgumentError>([&] { return step(parts(1), caches[1]); }, {"Blend", "NaN"});
  CHECK(caches[0].size() == kTokens);
  CHECK(caches[1].size() + recording.size() == 0);
  CHECK(foreign[0].size() == 2);
  is_broken = false;
  CHECK(step(parts(1), caches[1]).extent(1) == 8);

  check_error_line<ShapeError>([&] { return step(parts(2), caches[2]); },
                               {"x is [2, 34, 24]", "remaining()"});
  const auto left = blend.remaining(x);
  check_error_line<ShapeError>([&] { return blend.remaining(left); }, {"expected [2, 34, width]"});
  blend(layer, left, parts(2), caches[2]);
  blend(layer, left, parts(3), caches[3]);
  check_error_line<ArgumentError>([&] { return step(parts(3), recording); }, {"all 4 layers have run"});
}

}  // namespace blend_tests
