// Transfers, and the operations that are plain loops, on the device.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "attn/cpu/cpu.hpp"
#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"
#include "support/products.hpp"
#include "support/tensors.hpp"

namespace operations_test {

using attn::Tensor;

TEST_CASE("tensors and strided views travel to the device and back, and copies there are deep") {
  const attn::Cuda cuda = test_backend();
  const auto host = noise({2, 3, 5, 37}, 1);
  auto device = attn::to(cuda, host);
  CHECK(same_bits(attn::to_host(device), host));
  CHECK(same_bits(attn::to(attn::Cpu{}, device), host));
  CHECK(same_bits(attn::to(cuda, host.view().transposed(1, 3)), host.view().transposed(1, 3)));
  CHECK(same_bits(attn::to_host(cuda, device.view().slice(2, 1, 3)), host.view().slice(2, 1, 3)));
  CHECK(same_bits(attn::cast<attn::bf16>(cuda, device), attn::cast<attn::bf16>(attn::Cpu{}, host)));
  CHECK(same_bits(attn::cast<attn::f16>(cuda, device), attn::cast<attn::f16>(attn::Cpu{}, host)));

  const auto copy = device;
  device = attn::zeros<float>(cuda, {4});
  CHECK(same_bits(copy, host));
  CHECK(elements(device) == std::vector<float>(4));
  CHECK(elements(Tensor<float, attn::Device>({3})) == std::vector<float>(3));
  CHECK(attn::to_host(attn::to(cuda, Tensor<float>({2, 0}))).shape() == attn::Shape{2, 0});
}

TEST_CASE("encode and add_positions on the device match Cpu") {
  const attn::Cuda cuda = test_backend();
  // 576 dimensions have more frequencies than one launch carries.
  for (const std::int64_t dim : {6, 576}) {
    const auto x = noise({2, 2, 3, dim + 3}, 1);
    const auto positions = tensor<std::int32_t>({3}, {5, 16000000, 0});
    const auto device_x = attn::to(cuda, x);
    const auto device_positions = attn::to(cuda, positions);
    for (const bool interleaved : {false, true}) {
      const attn::position::Rope rope{{.dim = dim, .interleaved = interleaved}};
      CHECK(max_gap(attn::encode(cuda, rope, device_x, 1000), attn::encode(attn::Cpu{}, rope, x, 1000)) <
            5e-7);
      CHECK(max_gap(attn::encode(cuda, rope, device_x, device_positions),
                    attn::encode(attn::Cpu{}, rope, x, positions)) < 5e-7);
    }
  }
  const auto table = noise({9, 40}, 2);
  const auto x = noise({2, 3, 40}, 3);
  CHECK(same_bits(
      attn::add_positions(cuda, attn::position::Learned(attn::to(cuda, table), 2), attn::to(cuda, x), 4),
      attn::add_positions(attn::Cpu{}, attn::position::Learned(table, 2), x, 4)));
}

TEST_CASE("keys move on the device as on Cpu, by coordinates that are lent or resident") {
  namespace position = attn::position;
  const attn::Cuda cuda = test_backend();
  const auto k = noise({2, 2, 3, 80}, 1);
  const auto from = tensor<std::int32_t>({2, 3}, {5, 0, 2, 1, 1, 8});
  const auto device_k = attn::to(cuda, k);
  const auto device_from = attn::to(cuda, from);
  const position::GroupedRope before{{.dim = 72, .attention_factor = 2}, 2};
  const position::Coordinates lent(noise({2, 9, 3}, 2));
  for (const auto& coordinates : {lent, lent.to(cuda)}) {
    const position::AxialRope after{{.dim = 72}, coordinates};
    CHECK(max_gap(attn::move_keys(cuda, before, after, device_k, device_from, 4),
                  attn::move_keys(attn::Cpu{}, before, after, k, from, 4)) < 5e-7);
  }
  const position::Rope dynamic{{.dim = 72}, position::DynamicNtk{2, 4}};
  CHECK(max_gap(attn::encode(cuda, dynamic, device_k, 50),
                attn::encode(attn::Cpu{}, dynamic.at_length(53), k, 50)) < 5e-7);
  CHECK_THROWS_AS(attn::encode(cuda, dynamic, device_k, device_from), attn::ArgumentError);
}

TEST_CASE("a learned table stretches on the device, and positions there are checked against it") {
  const attn::Cuda cuda = test_backend();
  const auto longer = attn::position::Learned(attn::to(cuda, tensor({3, 1}, {0, 1, 4}))).stretched(cuda, 5);
  const auto x = attn::zeros<float>(cuda, {1, 2, 1});
  const auto within = attn::to(cuda, tensor<std::int32_t>({2}, {3, 1}));
  const auto beyond = attn::to(cuda, tensor<std::int32_t>({2}, {3, 5}));
  CHECK(elements(attn::add_positions(cuda, longer, x, within)) == std::vector{2.5F, 0.5F});
  CHECK_THROWS_AS(attn::add_positions(cuda, longer, x, beyond), attn::ArgumentError);
}

TEST_CASE("weights on the device match Cpu, and a spec need not outlive the call") {
  const attn::Cuda cuda = test_backend();
  const auto spec = [] {
    return attn::spec()
        .position(attn::position::Rope{{.dim = 8}}, attn::position::Alibi{4})
        .score(attn::score::SoftCap{3})
        .score(attn::score::Sinks{1, -1, 0, 2})
        .mask(attn::mask::Window{9});
  };
  const auto q = noise({2, 4, 7, 12}, 1);
  const auto k = noise({2, 2, 20, 12}, 2);
  const auto device_q = attn::to(cuda, q);
  const auto device_k = attn::to(cuda, k);
  const auto matrix = attn::weights(cuda, spec(), device_q, device_k);
  CHECK(max_gap(matrix, attn::weights(attn::Cpu{}, spec(), q, k)) < 5e-7);
}

TEST_CASE("a matrix product takes strided and empty operands") {
  const attn::Cuda cuda = test_backend();
  const auto x = attn::to(cuda, tensor({3, 2}, {1, 4, 2, 5, 3, 6}));
  const auto w = attn::to(cuda, tensor({2, 4}, {1, 0, -1, 9, 2, 1, 0, 9}));
  auto y = attn::zeros<float>(cuda, {2, 2});
  cuda.matmul(x.view().transposed(0, 1), w.view().slice(1, 0, 3), y.view().transposed(0, 1));
  CHECK(elements(y) == std::vector<float>{-2, -2, 4, 13});
  cuda.matmul(w.view().slice(1, 0, 0), w.view().slice(1, 0, 0), y.view());
  CHECK(elements(y) == std::vector<float>(4));
}

TEST_CASE("floats are multiplied with 16-bit weights, in one slab or several") {
  check_whole_product<attn::f16>(test_backend(), 3, 37, 5);
  check_whole_product<attn::bf16>(test_backend(), 2, 0, 3);
  check_whole_product<attn::bf16>(test_backend(), 2, 1 << 16, 65);
}

}  // namespace operations_test
