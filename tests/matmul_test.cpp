// The matrix product on the host, and layers whose weights stay in 16 bits.
#include <doctest/doctest.h>

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/products.hpp"
#include "support/tensors.hpp"

namespace matmul_test {

using attn::Tensor;

template <class T, class W>
Tensor<T> product(int threads, attn::View<const T> x, attn::View<const W> w) {
  auto y = filled<T>({x.extent(0), w.extent(0)}, kNan);
  attn::Cpu{.threads = threads}.matmul(x, w, y.view());
  return y;
}

TEST_CASE_TEMPLATE("products of whole numbers are exact at every edge of a block, panel and segment", W,
                   float, attn::bf16, attn::f16) {
  for (const std::int64_t rows : {1, 2, 7, 26}) {
    for (const std::int64_t depth : {0, 5, 32, 784, 1539}) {
      for (const std::int64_t outputs : {1, 6, 51}) check_whole_product<W>(attn::Cpu{}, rows, depth, outputs);
    }
  }
  check_whole_product<W>(attn::Cpu{}, 1030, 16, 7);
  check_whole_product<W>(attn::Reference{}, 3, 37, 5);
}

TEST_CASE_TEMPLATE("a row's bits do not depend on the other rows, the threads or the type that holds w", T,
                   float, attn::bf16) {
  for (const std::int64_t depth : {21, 64, 1552}) {
    const auto x = noise<T>({31, depth}, 1);
    const auto w = noise<attn::bf16>({53, depth}, 2);
    const auto widened = attn::cast<T>(attn::Cpu{}, w);
    const auto all = product(1, x.view(), widened.view());
    for (const std::int64_t rows : {1, 2, 4, 13, 27}) {
      CHECK(same_bits(product(3, x.view().slice(0, 4, rows), w.view()), all.view().slice(0, 4, rows)));
    }
  }
}

TEST_CASE("strides change no bit, and nothing beside y is written") {
  const attn::Cpu cpu;
  for (const std::int64_t rows : {1, 29}) {
    const auto x = noise({rows, 800}, 1);
    const auto w = noise<attn::bf16>({7, 800}, 2);
    const auto expected = product(1, x.view(), w.view());
    const auto x_turned = attn::to(cpu, x.view().transposed(0, 1));
    const auto w_turned = attn::to(cpu, w.view().transposed(0, 1));
    Tensor<float> y_turned({7, rows});
    cpu.matmul(x_turned.view().transposed(0, 1), w_turned.view().transposed(0, 1),
               y_turned.view().transposed(0, 1));
    CHECK(same_bits(y_turned.view().transposed(0, 1), expected));

    auto framed = filled({rows + 1, 9}, 5);
    auto wanted = framed;
    attn::detail::copy(cpu, expected.view(), wanted.view().slice(0, 0, rows).slice(1, 1, 7));
    cpu.matmul(x.view(), w.view(), framed.view().slice(0, 0, rows).slice(1, 1, 7));
    CHECK(same_bits(framed, wanted));
  }
}

TEST_CASE("a layer keeps 16-bit weights, and gives the bits of their widened copies, pooled too") {
  const attn::Cpu cpu;
  const auto layer_of = [&](const auto& held) {
    return attn::Attention{
        cpu, attn::heads::Mha{{.heads = 2, .dim = 8}}, attn::spec(),
        attn::Projections<float>{.query = {held(noise<attn::bf16>({16, 24}, 1, 0.2F))},
                                 .key = {held(noise<attn::f16>({16, 24}, 2, 0.2F))},
                                 .value = {held(noise<attn::bf16>({16, 24}, 3)), noise({16}, 4)},
                                 .output = {noise({24, 16}, 5)}}};
  };
  const auto narrow = layer_of([](auto weights) { return weights; });
  const auto wide = layer_of([&](const auto& weights) { return attn::cast<float>(cpu, weights); });
  const auto x = noise({1, 5, 24}, 6);
  CHECK(same_bits(narrow(x), wide(x)));
  CHECK(same_bits(narrow.pooled(1)(x), wide.pooled(1)(x)));

  const attn::WeightMatrix<float>& key = narrow.weights().key.weight;
  CHECK(key.bytes() == 16 * 24 * 2);
  CHECK(same_bits(key.tensor<attn::f16>(), noise<attn::f16>({16, 24}, 2, 0.2F)));
  check_error_line<attn::ArgumentError>([&] { key.tensor(); }, {"held as f16", "expected float"});
}

}  // namespace matmul_test
