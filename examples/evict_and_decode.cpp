// A layer prefills a prompt, evicts its cache with a scorer of your own, and decodes.
#include <attn/attn.hpp>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <random>

// A token matters if it is attended to and has a large value.
struct MassTimesValue {
  static attn::Needs needs() { return {.mass = true}; }
  static attn::select::Protected protect(std::int64_t /*budget*/) { return {.first = 4, .last = 16}; }

  ATTN_HD float operator()(const auto& token) const {
    float size = 0;
    for (int c = 0; c < token.value_dim(); ++c) size += std::fabs(token.value(c));
    return token.mass() * size;
  }
};

attn::Tensor<float> noise(const attn::Shape& shape, float spread) {
  static std::mt19937 random(1);
  std::normal_distribution<float> normal(0, spread);
  attn::Tensor<float> tensor(shape);
  for (float& x : tensor) x = normal(random);
  return tensor;
}

int main() {
  const attn::Projections<float> weights{.query = {noise({576, 576}, 0.04F)},
                                         .key = {noise({192, 576}, 0.04F)},
                                         .value = {noise({192, 576}, 0.04F)},
                                         .output = {noise({576, 576}, 0.04F)}};
  const auto spec = attn::spec().position(attn::position::Rope{{.dim = 64}}).mask(attn::mask::Causal{});
  const attn::Attention layer{attn::Cpu{}, attn::heads::Gqa{{.heads = 9, .kv_heads = 3, .dim = 64}}, spec,
                              weights};

  auto cache = layer.cache(attn::cache::Dense{}, MassTimesValue{}, attn::select::Share{0.2});
  const auto report = [&cache](const char* step) {
    std::printf("after %s: %d of %d tokens held\n", step, static_cast<int>(cache.size()),
                static_cast<int>(cache.seen()));
  };

  auto y = layer(noise({1, 500, 576}, 1), cache);  // prefill, then evict
  report("prefill");
  y = layer(noise({1, 1, 576}, 1), cache);  // decode
  report("one decoded token");
}
