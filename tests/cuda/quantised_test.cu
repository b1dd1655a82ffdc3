#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"
#include "support/quantised_model.hpp"
#include "support/tensors.hpp"

namespace quantised_cases {

/// Keeps every third token of the first KV head, and the first 5 and last 20 of the second.
inline attn::Selection<attn::Host> thinned(std::int32_t held) {
  attn::Selection<attn::Host> selection{attn::Tensor<std::int32_t>({1, 2, held}),
                                        tensor<std::int32_t>({1, 2}, {0, 0})};
  for (std::int32_t i = 0; i < held; ++i) {
    if (i % 3 == 0) selection.indices(0, 0, selection.counts(0, 0)++) = i;
    if (i < 5 || i >= held - 20) selection.indices(0, 1, selection.counts(0, 1)++) = i;
  }
  return selection;
}

/// One query head's output over the first `count` tokens of its KV head.
inline std::vector<double> plain_attention(const attn::Tensor<float>& q, const attn::Tensor<double>& k,
                                           const attn::Tensor<double>& v, std::int64_t head,
                                           std::int64_t count) {
  std::vector<double> out(16);
  double total = 0;
  for (std::int64_t token = 0; token < count; ++token) {
    double logit = 0;
    for (int c = 0; c < 16; ++c) logit += q(0, head, 0, c) * k(0, head / 2, token, c) / 4;
    total += std::exp(logit);
    for (std::size_t c = 0; c < 16; ++c) out[c] += std::exp(logit) * v(0, head / 2, token, c);
  }
  for (double& x : out) x /= total;
  return out;
}

template <class Storage>
void check_against_model(const attn::cache::Quantised<Storage>& storage) {
  const attn::Cuda cuda = test_backend();
  const attn::position::Rope rope{{.dim = 16}};
  const auto spec = attn::spec().position(rope).mask(attn::mask::Causal{});
  auto cache = attn::make_cache<float, attn::Device>(storage);
  QuantisedModel model(storage.bits, storage.group, storage.recent);
  const auto append = [&](std::int64_t tokens, std::uint32_t seed) {
    const auto k = attn::to(cuda, noise({1, 2, tokens, 16}, seed));
    const auto v = noise({1, 2, tokens, 16}, seed + 1);
    model.append(attn::to_host(cuda, attn::encode(cuda, rope, k, cache.seen())), v);
    cache.append(cuda, spec, k, attn::to(cuda, v));
    model.flush();
    cache.flush(cuda);
  };
  append(70, 1);
  const auto selection = thinned(70);
  model.keep(selection);
  cache.keep(cuda, attn::Selection<attn::Device>{attn::to(cuda, selection.indices), selection.counts});
  append(12, 3);
  const attn::Tensor<double> k = model.keys();
  const attn::Tensor<double> v = model.values(16, false);
  CHECK(max_gap(attn::to_host(cuda, cache.copy_keys(cuda)), k) < 1e-6);
  CHECK(max_gap(attn::to_host(cuda, cache.copy_values(cuda)), v) < 1e-6);
  CHECK(cache.bytes().payload == model.payload(4));

  const auto q = attn::to(cuda, noise({1, 4, 1, 16}, 5));
  const auto turned = attn::to_host(cuda, attn::encode(cuda, rope, q, cache.seen() - 1));
  const auto out = attn::to_host(cuda, attn::attend(cuda, spec, q, cache).out);
  for (std::int64_t head = 0; head < 4; ++head) {
    const std::int64_t count = selection.counts(0, head / 2) + 12;
    CHECK(max_gap(out.view().slice(1, head, 1), plain_attention(turned, k, v, head, count)) < 2e-6);
  }
}

TEST_CASE("on a device, quantised caches code, evict and attend as the plain model says") {
  check_against_model(attn::cache::Int8{.group = 8, .recent = 4}.over(attn::cache::Dense{}));
  check_against_model(attn::cache::Int4{.group = 6, .recent = 9}.over(attn::cache::Paged{.page_size = 4}));
}

}  // namespace quantised_cases
