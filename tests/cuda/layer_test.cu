// The layer, its cache and every scorer on the device, against `Cpu`.
#include <doctest/doctest.h>

#include <cstdint>
#include <vector>

#include "attn/cpu/cpu.hpp"
#include "attn/cuda.hpp"
#include "cuda/small_layer.hpp"
#include "cuda/test_stream.hpp"
#include "support/error_line.hpp"

namespace layer_test {

namespace sel = attn::select;

/// A user's scorer with a table, that reads queries, both forms of the key, and its own state.
struct Weighted {
  std::vector<float> by_head = {1, -1};

  struct View {
    const float* by_head;

    ATTN_HD float operator()(const auto& token) const {
      token.set_state(token.state() + token.key(3) * token.query(1, 0, 3) + token.unrotated_key(2) +
                      token.value(0));
      return by_head[token.kv_head()] * token.state();
    }
  };

  static attn::Needs needs() { return {.queries = 1, .state = true, .unrotated_keys = true}; }

  template <class B>
  View bind(const B& backend, const attn::Problem& /*problem*/) const {
    return View{attn::lend(backend, by_head)};
  }
};

/// Reads what it did not ask for, and so scores NaN.
struct Careless {
  ATTN_HD float operator()(const auto& token) const { return token.mass(); }
};

template <class Scorer>
void check_against_cpu(const Scorer& scorer) {
  const attn::Cuda cuda = test_backend();
  const auto on_host = small_layer(attn::Cpu{});
  const auto on_device = small_layer(cuda);
  for (const sel::When when : {sel::When::Once, sel::When::Always}) {
    auto host_cache = on_host.cache(attn::cache::Dense{}, scorer, sel::Share{0.25}, {.when = when});
    auto device_cache = on_device.cache(attn::cache::Dense{}, scorer, sel::Share{0.25}, {.when = when});
    std::uint32_t seed = 7;
    for (const std::int64_t tokens : {80, 1, 1, 0, 5, 1}) {
      const auto x = noise({2, tokens, kLayerWidth}, ++seed);
      CHECK(max_gap(on_device(attn::to(cuda, x), device_cache), on_host(x, host_cache)) < 4e-6);
      CHECK(elements(device_cache.positions()) == elements(host_cache.positions()));
      CHECK(device_cache.bytes().total() == host_cache.bytes().total());
    }
    CHECK(device_cache.size() == (when == sel::When::Once ? 28 : 20));
  }
}

TEST_CASE("prefill, eviction and decode on the device keep the tokens that Cpu keeps, and give its outputs") {
  check_against_cpu(sel::H2O{});
  check_against_cpu(sel::SnapKv{.window = 8});
  check_against_cpu(sel::L2Norm{});
  check_against_cpu(sel::StreamingLlm{});
  check_against_cpu(sel::Random{3});
  check_against_cpu(Weighted{});
}

template <class Heads>
void check_heads_against_cpu(const Heads& heads) {
  const attn::Cuda cuda = test_backend();
  const attn::position::Rope rope{{.dim = 8, .attention_factor = 1.1}};
  const auto spec = attn::spec().position(rope).mask(attn::mask::Causal{});
  const auto on_host = random_layer(attn::Cpu{}, heads, spec);
  const auto on_device = random_layer(cuda, heads, spec);
  auto host_cache = on_host.cache(attn::cache::Dense{}, sel::H2O{}, sel::Count{12});
  auto device_cache = on_device.cache(attn::cache::Dense{}, sel::H2O{}, sel::Count{12});
  for (const std::int64_t tokens : {20, 1, 3}) {
    const auto x = noise({2, tokens, kLayerWidth}, 7);
    CHECK(max_gap(on_device(attn::to(cuda, x), device_cache), on_host(x, host_cache)) < 4e-6);
    CHECK(max_gap(on_device(attn::to(cuda, x)), on_host(x)) < 4e-6);
    device_cache.move_to(cuda, spec, 100 * tokens);
  }
}

TEST_CASE("MLA and K = V give Cpu's outputs on the device, through eviction and moves") {
  check_heads_against_cpu(small_mla());
  check_heads_against_cpu(small_shared_kv(true));
}

TEST_CASE("pooling on the device gives Cpu's weights") {
  CHECK(same_bits(small_layer(test_backend()).pooled(1).weights().key.weight.tensor(),
                  small_layer(attn::Cpu{}).pooled(1).weights().key.weight.tensor()));
}

TEST_CASE("a failed eviction, and indices that are out of order or range, leave a device cache whole") {
  const attn::Cuda cuda = test_backend();
  const auto layer = small_layer(cuda);
  auto cache = layer.cache();
  layer(attn::to(cuda, noise({1, 10, kLayerWidth}, 7)), cache);
  const auto before = cache;
  check_error_line<attn::ArgumentError>(
      [&] { sel::evict(cuda, layer.spec(), cache, Careless{}, sel::Count{4}); }, {"NaN", "needs()"});
  const auto beyond = attn::to(cuda, tensor<std::int32_t>({1, 2, 2}, {0, 1, 3, 10}));
  check_error_line<attn::ArgumentError>([&] { cache.keep(cuda, beyond); }, {"holds 10", "10 tokens"});
  CHECK(same_bits(cache.keys(), before.keys()));
  const auto within = attn::to(cuda, tensor<std::int32_t>({1, 2, 2}, {0, 1, 3, 9}));
  cache.keep(cuda, within);
  CHECK(elements(cache.positions()) == std::vector<std::int32_t>{0, 1, 3, 9});
}

TEST_CASE("a cache and partial results that one stream made can go on in another") {
  cudaStream_t other = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking) == cudaSuccess);
  {
    const attn::Cuda first = test_backend();
    const attn::Cuda second{other};
    const auto k = noise({1, 2, 40, 16}, 1);
    const auto device_k = attn::to(first, k);
    attn::DenseCache<float, attn::Device> cache;
    cache.append(first, attn::spec(), device_k, device_k);
    const attn::Partial<float, attn::Device> part{attn::to(first, k), attn::zeros<float>(first, {1, 2, 40})};
    first.synchronise();

    cache.append(second, attn::spec(), device_k, device_k);
    const auto whole = attn::finish(second, attn::spec(), attn::merge(second, part, part));
    first.synchronise();
    CHECK(same_bits(attn::to_host(second, cache.keys().slice(2, 0, 40)), k));
    CHECK(same_bits(attn::to_host(second, whole.out), k));
  }
  CHECK(cudaStreamDestroy(other) == cudaSuccess);
}

}  // namespace layer_test
