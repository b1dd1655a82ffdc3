// What every fast backend promises of bits, empty inputs, NaN and extreme values.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "conformance/subject.hpp"
#include "support/tensors.hpp"

using attn::Tensor;
using subject::run;

namespace {

template <class T>
bool is_nan(T x) {
  return std::isnan(static_cast<float>(x));
}

}  // namespace

TEST_CASE_TEMPLATE("a sequence gets the same bits alone and in a ragged batch", T, float, attn::bf16) {
  const auto k = noise<T>({2, 1, 4200, 16}, 2);
  const auto v = noise<T>({2, 1, 4200, 16}, 3);
  for (const std::int64_t count : {1301, 200}) {
    const auto counts = tensor<std::int32_t>({2}, {4200, static_cast<double>(count)});
    for (const std::int64_t queries : {2, 40}) {
      const auto q = noise<T>({2, 2, queries, 16}, 1);
      const auto both = run(kCausal, q, k, v, {.key_counts = counts});
      const auto alone =
          run(kCausal, attn::to_host(q.view().slice(0, 1, 1)), k.view().slice(0, 1, 1).slice(2, 0, count),
              v.view().slice(0, 1, 1).slice(2, 0, count));
      CHECK(same_bits(both.out.view().slice(0, 1, 1), alone.out));
      CHECK(same_bits(both.lse.view().slice(0, 1, 1), alone.lse));
    }
  }
}

TEST_CASE_TEMPLATE("strides and odd addresses change no bit", T, float, attn::bf16) {
  const auto k = noise<T>({2, 2, 70, 32}, 2);
  const auto v = noise<T>({2, 2, 70, 24}, 3);
  for (const std::int64_t queries : {1, 3, 70}) {
    for (Recipe recipe : {kCausal, Recipe{{MaskKind::Causal}, 16}}) {
      const auto q = noise<T>({2, 4, queries, 32}, 1);
      const auto packed = run(recipe, q, k, v);
      for (const Layout layout : {Layout::TokenMajor, Layout::ChannelMajor, Layout::Misaligned}) {
        recipe.layout = layout;
        const auto other = run(recipe, q, k, v);
        CHECK(same_bits(other.out, packed.out));
        CHECK(same_bits(other.mass, packed.mass));
      }
    }
  }
}

TEST_CASE_TEMPLATE("rows that see nothing are zeros, and empty inputs give empty results", T, float,
                   attn::bf16) {
  const auto q = filled<T>({1, 1, 2, 8}, 1);
  const auto one = filled<T>({1, 1, 1, 8}, 1);
  const Tensor<T> none({1, 1, 0, 8});
  const auto result = run(kCausal, q, one, one);
  CHECK(max_gap(result.out, {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1}) == 0);
  CHECK(max_gap(result.lse, {-kInf, std::sqrt(8.0)}) < 1e-6);
  CHECK(max_gap(result.mass, {1}) < 1e-6);

  const auto keyless = run(kCausal, q, none, none);
  CHECK(max_gap(keyless.out, std::vector<double>(16)) == 0);
  CHECK(max_gap(keyless.lse, {-kInf, -kInf}) == 0);
  const auto queryless = run(kCausal, none, one, one);
  CHECK(queryless.out.shape() == attn::Shape{1, 1, 0, 8});
  CHECK(max_gap(queryless.mass, {0}) == 0);
  const Tensor<T> no_batch({0, 1, 2, 8});
  CHECK(run(kCausal, no_batch, no_batch, no_batch).out.size() == 0);

  // Long enough to be split, and without values.
  const Tensor<T> many({1, 1, 3000, 8});
  const Tensor<T> no_values({1, 1, 3000, 0});
  CHECK(max_gap(run(kUnmasked, one, many, no_values).lse, {std::log(3000.0)}) < 1e-6);
  const auto unseen = run(kCausal, one, many, many, {.q_start = 0, .k_start = 1});
  CHECK(max_gap(unseen.out, std::vector<double>(8)) == 0);
  CHECK(max_gap(unseen.lse, {-kInf}) == 0);
}

TEST_CASE_TEMPLATE("NaN and infinity in hidden keys change no bit", T, float, attn::f16) {
  for (const std::int64_t queries : kQueryCounts) {
    const auto q = noise<T>({1, 2, queries, 32}, 1);
    auto k = noise<T>({1, 1, 200, 32}, 2);
    const auto v = noise<T>({1, 1, 200, 32}, 3);
    const auto clean = run(kCausal, q, k, v);
    for (const float poison : {kNan, kInf}) {
      k(0, 0, 199, 9) = static_cast<T>(poison);
      const auto dirty = run(kCausal, q, k, v);
      CHECK(same_bits(dirty.out.view().slice(2, 0, queries - 1), clean.out.view().slice(2, 0, queries - 1)));
      CHECK(is_nan(dirty.out(0, 1, queries - 1, 5)));
    }
  }
}

TEST_CASE_TEMPLATE("keys and values beyond a head's count are never used", T, float, attn::bf16) {
  const auto counts = tensor<std::int32_t>({1}, {67});
  for (const std::int64_t queries : kQueryCounts) {
    for (const Recipe& recipe : {kUnmasked, Recipe{.rotary = 16}, Recipe{.layout = Layout::Misaligned}}) {
      const auto q = noise<T>({1, 1, queries, 16}, 1);
      auto k = noise<T>({1, 1, 200, 16}, 2);
      const auto clean = run(recipe, q, k, k, {.key_counts = counts});
      std::fill(k.begin() + 67 * 16, k.end(), static_cast<T>(kNan));
      const auto dirty = run(recipe, q, k, k, {.key_counts = counts});
      CHECK(same_bits(dirty.out, clean.out));
      CHECK(max_gap(dirty.mass.view().slice(2, 67, 133), std::vector<double>(133)) == 0);
    }
  }
}

TEST_CASE_TEMPLATE("a NaN query spoils its own row and no other", T, float, attn::bf16) {
  for (const std::int64_t queries : kQueryCounts) {
    for (const std::int64_t keys : {1, 9, 1536}) {
      auto q = noise<T>({1, 1, queries, 16}, 1);
      const auto k = noise<T>({1, 1, keys, 16}, 2);
      const auto clean = run(kUnmasked, q, k, k);
      q(0, 0, 0, 3) = static_cast<T>(kNan);
      const auto dirty = run(kUnmasked, q, k, k);
      CHECK(std::all_of(dirty.out.begin(), dirty.out.begin() + 16, is_nan<T>));
      CHECK(std::isnan(dirty.lse(0, 0, 0)));
      CHECK(same_bits(dirty.out.view().slice(2, 1, queries - 1), clean.out.view().slice(2, 1, queries - 1)));
    }
  }
}

TEST_CASE_TEMPLATE("a NaN query gives no mass to keys that it cannot see, and huge logits keep theirs", T,
                   float, attn::bf16) {
  auto q = noise<T>({1, 2, 128, 16}, 1);
  const auto k = noise<T>({1, 1, 128, 16}, 2);
  const auto huge = run({.mask = {MaskKind::Causal}, .scale = 0x1.3p40}, q, k, k).mass;
  CHECK(std::accumulate(huge.begin(), huge.end(), 0.0) == 128);
  q(0, 0, 2, 0) = static_cast<T>(kNan);
  const auto spoiled = run(kCausal, q, k, k).mass;
  CHECK(std::count_if(spoiled.begin(), spoiled.end(), is_nan<float>) == 3);
}

TEST_CASE_TEMPLATE("logits near 1e36 are right, and an overflow gives NaN, never zeros", T, float,
                   attn::bf16) {
  for (const std::int64_t keys : {3, 128}) {
    auto k = filled<T>({1, 1, keys, 1}, -0x1p61);
    auto v = filled<T>({1, 1, keys, 1}, 1);
    k(0, 0, 1, 0) = static_cast<T>(-0x1p60F);
    v(0, 0, 1, 0) = static_cast<T>(2.0F);
    const auto overflowing = filled<T>({1, 1, keys, 1}, -1e30);
    for (const std::int64_t queries : kQueryCounts) {
      const auto q = filled<T>({1, 1, queries, 1}, 0x1p60);
      const auto large = run(kUnmasked, q, k, v);
      CHECK(static_cast<float>(large.out(0, 0, 1, 0)) == 2);
      CHECK(large.lse(0, 0, 1) == -0x1p120F);
      CHECK(is_nan(run(kUnmasked, q, overflowing, v).out(0, 0, 1, 0)));
    }
  }
}

TEST_CASE("fp32 values up to 1e35 stay finite, and subnormal ones are not flushed") {
  for (const std::int64_t queries : {2, 64}) {
    const Tensor<float> q({1, 1, queries, 16});
    const Tensor<float> k({1, 1, 5000, 16});
    for (const double value : {0x1p116, 0x1p-140}) {
      const auto v = filled({1, 1, 5000, 8}, value);
      CHECK(run(kUnmasked, q, k, v).out(0, 0, 1, 7) == value);
    }
  }
}

TEST_CASE("the last positions that fit 32 bits are ordinary ones") {
  const auto q = noise({1, 1, 70, 16}, 1);
  const auto k = noise({1, 1, 130, 16}, 2);
  const Recipe window{{MaskKind::Window, 40}};
  CHECK(same_bits(run(window, q, k, k, {.k_start = INT32_MAX - 130}).out, run(window, q, k, k).out));
}
