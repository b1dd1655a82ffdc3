#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <utility>

#include "attn/library.hpp"
#include "support/random_layers.hpp"
#include "yoco/plain_yoco.hpp"
#include "yoco/weights.hpp"

// What YOCO and shared caches must do on every backend.

namespace yoco_cases {

/// A full pass, and the same text in a chunk without outputs, one with the early exit, a whole one, and
/// decoded tokens, all against the plain model.
template <class T = float, class B, class Self>
void check_model(const B& backend, const Self& self, double tolerance) {
  const auto model = model_of<T>(backend, self);
  const auto input = noise({2, 17, kWidth}, 100);
  const auto expected = plain_pass<Self>(input);
  const auto x = attn::cast<T>(backend, attn::to(backend, input));
  const auto part = [](const auto& text, std::int64_t first, std::int64_t count) {
    return text.view().slice(1, first, count);
  };
  const auto full = model(x);
  CHECK(max_gap(full, expected) < tolerance);
  auto whole = model.cache();
  CHECK(max_gap(model.prefill(x, whole), part(full, 16, 1)) < tolerance);

  auto cache = model.cache();
  CHECK(model.prefill(part(x, 0, 5), cache, 0).shape() == attn::Shape{2, 0, kWidth});
  CHECK(max_gap(model.prefill(part(x, 5, 6), cache, 2), part(expected, 9, 2)) < tolerance);
  CHECK(max_gap(model(part(x, 11, 3), cache), part(expected, 11, 3)) < tolerance);
  for (std::int64_t t = 14; t < 17; ++t)
    CHECK(max_gap(model(part(x, t, 1), cache), part(expected, t, 1)) < tolerance);
  CHECK(cache.seen() == 17);
}

template <class B>
auto owner_on(const B& backend) {
  return random_layer(backend, cross_heads(), attn::spec().position(cross_rope()).mask(attn::mask::Causal{}));
}

/// With the owner's own query and output weights, so that it must give what the owner does.
template <class Owner>
auto twin_of(const Owner& owner) {
  const auto& w = owner.weights();
  return attn::CacheReader{
      owner.backend(), owner.heads(), owner.spec(),
      typename Owner::Weights{.query = w.query, .output = w.output, .query_norm = w.query_norm}};
}

/// Readers see just what the owner saw, and the cache ends as it would without them.
template <class Owner, class Cache>
void check_sharing(const Owner& owner, Cache cache) {
  const auto reader = twin_of(owner);
  const auto x = attn::to(owner.backend(), noise({1, 22, kRandomLayerWidth}, 1));
  Cache alone = cache;
  for (const auto& chunk : {std::pair{0, 12}, {12, 8}, {20, 1}, {21, 1}}) {
    const auto tokens = x.view().slice(1, chunk.first, chunk.second);
    const auto expected = owner(tokens, alone);
    attn::SharedStep step(owner, cache);
    CHECK(same_bits(owner(tokens, step), expected));
    CHECK(same_bits(reader(tokens, step), expected));
    CHECK(max_gap(reader(tokens.slice(1, chunk.second - 1, 1), step),
                  expected.view().slice(1, chunk.second - 1, 1)) < 4e-6);
    step.commit();
    CHECK(same_bits(cache.copy_keys(owner.backend()), alone.copy_keys(owner.backend())));
  }
}

}  // namespace yoco_cases
