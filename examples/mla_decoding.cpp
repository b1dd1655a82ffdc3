// A latent-attention layer reads a prompt and decodes, caching 144 numbers a token where MHA would cache
// 1,152.
#include <attn/attn.hpp>
#include <cstdint>
#include <cstdio>
#include <random>

attn::Tensor<float> noise(const attn::Shape& shape, float spread = 0.05F) {
  static std::mt19937 random(1);
  std::normal_distribution<float> normal(0, spread);
  attn::Tensor<float> tensor(shape);
  for (float& x : tensor) x = normal(random);
  return tensor;
}

int main() {
  constexpr std::int64_t kWidth = 512;
  const attn::heads::Mla heads{
      {.heads = 8, .q_rank = 192, .kv_rank = 128, .nope_dim = 64, .rope_dim = 16, .value_dim = 64}};
  const attn::MlaProjections<float> weights{.query_down = {noise({192, kWidth})},
                                            .query = {noise({8 * (64 + 16), 192})},
                                            .kv_down = {noise({128 + 16, kWidth})},
                                            .kv_up = noise({8 * (64 + 64), 128}),
                                            .output = {noise({kWidth, 8 * 64})}};
  const attn::position::Rope rope{{.dim = 16, .interleaved = true}};
  const attn::Attention layer{attn::Cpu{}, heads, attn::spec().position(rope).mask(attn::mask::Causal{}),
                              weights};

  auto cache = layer.cache();
  for (const std::int64_t tokens : {500, 1, 1}) {
    const auto y = layer(noise({1, tokens, kWidth}, 1), cache);
    const bool absorbed = heads.form_for(tokens, cache.size()) == attn::heads::MlaForm::Absorbed;
    std::printf("%3d new, %s: the cache holds %d bytes\n", static_cast<int>(y.extent(1)),
                absorbed ? "absorbed" : "expanded", static_cast<int>(cache.bytes().payload));
  }

  const attn::heads::Mha plain{{.heads = 8, .dim = 64 + 16, .value_dim = 64}};
  std::printf("MHA would hold %d\n", static_cast<int>(attn::heads::cache_bytes(
                                         plain, {.tokens = cache.size(), .element_bytes = 4})));
}
