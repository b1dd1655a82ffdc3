#include "attn/approx/linformer.hpp"

#include <doctest/doctest.h>

#include <cstdint>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/plain_recurrence.hpp"
#include "support/tensors.hpp"

namespace linformer_test {

namespace approx = attn::approx;
namespace mask = attn::mask;
namespace plain = plain_recurrence;

TEST_CASE_TEMPLATE("Linformer on the means of pairs gives the value worked out for four keys", B,
                   attn::Reference, attn::Cpu) {
  const plain::Tokens t = plain::check_tokens();
  const auto means = tensor({2, 4}, {0.5, 0.5, 0, 0, 0, 0, 0.5, 0.5});
  CHECK(max_gap(approx::attend(B{}, approx::Linformer{means, means}, attn::spec(), t.q, t.k, t.v),
                {2.32504}) < 1e-5);
}

TEST_CASE_TEMPLATE("Linformer with identity projections is exact attention", B, attn::Reference, attn::Cpu) {
  const plain::Tokens t = plain::tokens(9, 20);
  attn::Tensor<float> identity({20, 25});
  for (int i = 0; i < 20; ++i) identity(i, i) = 1;
  const auto spec = attn::spec()
                        .position(attn::position::Rope{{.dim = 4}})
                        .scale(0.7)
                        .score(attn::score::Sinks{{1, 0, -1, 2}});
  CHECK(max_gap(approx::attend(B{}, approx::Linformer{identity, identity}, spec, t.q, t.k, t.v),
                attn::attend(attn::Reference{}, spec, t.q, t.k, t.v).out) < 1e-6);
}

TEST_CASE_TEMPLATE("Linformer zeroes padding and uncounted keys before it mixes them", B, attn::Reference,
                   attn::Cpu) {
  const int keys = 1100;
  plain::Tokens t = plain::tokens(3, keys);
  const auto e = noise({4, keys}, 5, 0.03F);
  const auto f = noise({4, keys}, 6, 0.03F);
  const auto counts = tensor<std::int32_t>({2}, {keys, 40});
  const auto is_real = [](int sequence, int key) { return sequence == 0 ? key < keys - 1 : key < 40; };
  const auto mixed = [&](const attn::Tensor<float>& mixing, attn::Tensor<float>& x) {
    const std::int64_t width = x.extent(3);
    attn::Tensor<double> sums({2, 2, 4, width});
    for (std::int64_t i = 0; i < x.size(); ++i) {
      const auto key = static_cast<int>(i / width % keys);
      const auto head = static_cast<int>(i / width / keys);
      if (!is_real(head / 2, key)) x.data()[i] = kNan;
      for (int m = 0; is_real(head / 2, key) && m < 4; ++m)
        sums.data()[(head * 4 + m) * width + i % width] +=
            double{mixing.data()[m * keys + key]} * x.data()[i];
    }
    return attn::cast<float>(attn::Reference{}, sums);
  };
  auto expected = attn::attend(attn::Reference{}, attn::spec(), t.q, mixed(e, t.k), mixed(f, t.v)).out;
  for (int i = 0; i < 4 * 5; ++i) expected(0, i / 5, 2, i % 5) = 0;  // the padded query
  const auto spec = attn::spec().mask(mask::Padding::right({keys - 1, keys}));
  CHECK(max_gap(approx::attend(B{}, approx::Linformer{e, f}, spec, t.q, t.k, t.v, {.key_counts = counts}),
                expected) < 3e-6);
}

TEST_CASE("Linformer refuses causal masks, biases and projections that do not fit") {
  const plain::Tokens t = plain::tokens(4, 4);
  const auto e = noise({2, 4}, 1);
  const auto run = [&](const auto& spec, attn::View<const float> mixing, attn::View<const float> other) {
    approx::attend(attn::Cpu{}, approx::Linformer{mixing, other}, spec, t.q, t.k, t.v);
  };
  check_error_line<attn::ArgumentError>([&] { run(attn::spec().mask(mask::Causal{}), e, e); },
                                        {"causal mask"});
  check_error_line<attn::ArgumentError>([&] { run(attn::spec().position(attn::position::Alibi{4}), e, e); },
                                        {"bias"});
  const auto narrow = e.view().slice(1, 0, 3);
  check_error_line<attn::ShapeError>([&] { run(attn::spec(), narrow, narrow); }, {"4 keys", "[2, 3]"});
  check_error_line<attn::ShapeError>([&] { run(attn::spec(), e, narrow); }, {"e is [2, 4]", "f is [2, 3]"});
}

}  // namespace linformer_test
