// CacheBlend on the device, against `Cpu`.
#include <doctest/doctest.h>

#include <cstdint>
#include <vector>

#include "attn/cpu/cpu.hpp"
#include "attn/cuda.hpp"
#include "cuda/small_layer.hpp"
#include "cuda/test_stream.hpp"
#include "support/blend_stack.hpp"
#include "support/error_line.hpp"

namespace blend_test {

namespace sel = attn::select;

template <class Heads, class Scorer>
void check_against_cpu(const Heads& heads, const Scorer& scorer, const sel::Recompute& recompute) {
  const attn::position::Rope rope{{.dim = 8}, attn::position::DynamicNtk{.factor = 2, .trained_length = 50}};
  const auto spec = attn::spec().position(rope).mask(attn::mask::Causal{});
  const BlendStack on_host(random_layer(attn::Cpu{}, heads, spec));
  const BlendStack on_device(random_layer(test_backend(), heads, spec));
  const auto x = noise({2, 75, kLayerWidth}, 7);
  const std::vector<std::int64_t> sizes{20, 33, 17};

  auto host_blend = on_host.blend(scorer, recompute);
  auto host_caches = on_host.caches();
  const auto expected = on_host.blended(host_blend, x, on_host.chunks(x, sizes, {.length = 75}), host_caches);
  auto blend = on_device.blend(scorer, recompute);
  auto caches = on_device.caches();
  auto chunks = on_device.chunks(x, sizes, {.length = 75});
  chunks[1][2] = attn::to(test_backend(), attn::to_host(chunks[1][2]));
  CHECK(max_gap(on_device.blended(blend, x, chunks, caches), expected) < 2e-5);
  CHECK(elements(blend.positions()) == elements(host_blend.positions()));
  const auto next = noise({2, 1, kLayerWidth}, 8);
  CHECK(max_gap(on_device.read(next, caches), on_host.read(next, host_caches)) < 2e-5);
}

TEST_CASE("the device blends as the host does") {
  const attn::heads::Gqa grouped{{.heads = 4, .kv_heads = 2, .dim = 16}};
  check_against_cpu(grouped, sel::Hkvd{sel::Deviation::Both}, {.first_share = 0.4});
  check_against_cpu(grouped, sel::FirstTokens{}, {.layer = 2});
  check_against_cpu(small_mla(), sel::Random{}, {});
}

TEST_CASE("the device refuses a chunk of other tokens") {
  const BlendStack model(small_layer(test_backend()));
  const auto x = noise({1, 12, kLayerWidth}, 7);
  auto chunks = model.chunks(x, {5, 5});
  chunks[1] = chunks[0];
  check_error_line<attn::ArgumentError>(
      [&] { return model.blended(model.blend(sel::Hkvd{}, {}), x, chunks); },
      {"token 0 of chunk 1", "stands at 5"});
}

TEST_CASE("a blend refuses a layer on another stream") {
  const BlendStack model(small_layer(test_backend()));
  const auto x = noise({1, 12, kLayerWidth}, 7);
  const attn::Blend blend(attn::Cuda{}, {.layers = 4});
  check_error_line<attn::ArgumentError>(
      [&] {
        return model.blended(blend, x, model.chunks(x, {5, 5}));
      },
      {"another stream"});
}

}  // namespace blend_test
