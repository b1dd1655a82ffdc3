// Masks whose tables live in device memory.
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>

#include "attn/cuda.hpp"
#include "attn/reference/reference.hpp"
#include "cuda/test_stream.hpp"
#include "support/tensors.hpp"

namespace mask_test {

TEST_CASE("tables in device memory scan into the host's block map, and attend as on the reference") {
  namespace mask = attn::mask;
  const attn::Cuda cuda = test_backend();
  const std::int64_t queries = 70;
  const std::int64_t keys = 200;
  attn::Tensor<bool> table({2, 1, queries, keys});
  for (std::int64_t i = 0; i < table.size(); ++i) {
    const std::int64_t key = i % keys;
    table.data()[i] = i < queries * keys ? key >= 64 : key < 64 || (key >= 128 && i % 3 == 0);
  }
  const mask::BigBird bird{{.length = keys, .heads = 2, .block = 24, .random_blocks = 2}};
  const auto documents = mask::Documents::from_lengths({{keys}, {10, keys - 10}});
  const auto on_host = mask::Explicit{table.view()} & bird & documents;
  const mask::ScanOptions sizes{.batch = 2, .heads = 2, .kv_heads = 1, .queries = queries, .keys = keys};

  const auto map = mask::scan(cuda, mask::Explicit{attn::to(cuda, table)} & bird.to(cuda) & documents, sizes);
  const auto host_map = mask::scan(attn::Reference{}, on_host, sizes);
  const auto blocks = attn::to_host(cuda, map.blocks());
  CHECK(same_bits(blocks, host_map.blocks()));
  for (const auto coverage : {attn::Coverage::Empty, attn::Coverage::Partial, attn::Coverage::Full}) {
    CHECK(std::count(blocks.begin(), blocks.end(), coverage) > 0);
  }

  const auto q = noise({2, 2, queries, 8}, 1);
  const auto kv = noise({2, 1, keys, 8}, 2);
  const auto device_kv = attn::to(cuda, kv);
  const auto out = attn::attend(cuda, attn::spec().mask(map), attn::to(cuda, q), device_kv, device_kv).out;
  CHECK(max_gap(out, attn::attend(attn::Reference{}, attn::spec().mask(on_host), q, kv, kv).out) < 2e-6);
}

}  // namespace mask_test
