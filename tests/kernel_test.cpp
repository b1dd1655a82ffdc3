// The tuned kernels against the fp64 reference. `make test-isa` runs this file on every instruction set.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <random>

#include "attn/attn.hpp"
#include "support/tensors.hpp"
#include "support/tolerance.hpp"

namespace {

using attn::Site;
using attn::Tensor;
using attn::mask::Causal;
using attn::mask::Window;

/// Reads every field of a site, and has no `classify`.
struct Speckle {
  bool operator()(Site s) const {
    return (s.batch + 2 * s.head + 3 * s.kv_head + s.q_pos + 5 * s.k_pos + 7 * s.q_index + 9 * s.k_index) %
                   3 !=
               0 ||
           s.k_pos % 7 == 3;
  }
};

struct Tilt {
  float operator()(float score, Site s) const {
    return score + 0.125F * static_cast<float>((s.head + s.q_pos + 3 * s.k_pos + s.k_index) & 7);
  }
};

/// Picks a mask at run time, so that one compiled kernel tests them all.
struct AnyMask {
  static constexpr int kKinds = 7;
  int kind;
  std::int32_t width;

  template <class Use>
  auto with_mask(const Use& use) const {
    switch (kind) {
      case 0:
        return use(attn::detail::NoMask{});
      case 1:
        return use(Causal{});
      case 2:
        return use(Window{width});
      case 3:
        return use(Speckle{});
      case 4:
        return use(Causal{} & Speckle{});
      case 5:
        return use(!Window{width});
      default:
        return use(Window{width} | !Causal{});
    }
  }

  bool operator()(Site s) const {
    return with_mask([s](auto mask) { return mask(s); });
  }
  attn::Coverage classify(const attn::TileBounds& tile) const {
    return with_mask([&tile](auto mask) { return attn::detail::classify(mask, tile); });
  }
};

auto masked(int kind, std::int32_t width = 1) { return attn::spec().mask(AnyMask{kind, width}); }

auto everything(int kind, std::int64_t heads, std::int64_t rotary, bool interleaved = false) {
  return masked(kind, 70)
      .position(attn::position::Rope{{.dim = rotary, .interleaved = interleaved}},
                attn::position::Alibi{heads})
      .score(attn::score::SoftCap{5})
      .score(Tilt{});
}

/// Query counts that take the decode layout, and the prefill layout, on every instruction set.
constexpr std::array<std::int64_t, 2> kQueryCounts{2, 192};

class Draw {
 public:
  explicit Draw(std::uint32_t seed) : random_(seed) {}
  std::int32_t between(std::int64_t low, std::int64_t high) {
    return static_cast<std::int32_t>(low + static_cast<std::int64_t>(random_()) % (high - low + 1));
  }
  std::int64_t one_of(std::initializer_list<std::int64_t> choices) {
    return choices.begin()[random_() % choices.size()];
  }

 private:
  std::mt19937 random_;
};

}  // namespace

TYPE_TO_STRING(attn::bf16);
TYPE_TO_STRING(attn::f16);

TEST_CASE_TEMPLATE("random odd shapes match the reference under every mask", T, float, attn::bf16,
                   attn::f16) {
  for (std::uint32_t seed = 0; seed < 140; ++seed) {
    CAPTURE(seed);
    Draw draw(seed);
    const std::int64_t batch = draw.between(1, 2);
    const std::int64_t kv_heads = draw.between(1, 2);
    const std::int64_t heads = kv_heads * draw.one_of({1, 1, 2, 3, 5});
    const std::int64_t queries = draw.one_of({1, 1, 2, 7, 15, 16, 33, 63, 64, 131});
    const std::int64_t keys = draw.one_of({1, 3, 17, 63, 64, 65, 130, 257});
    const std::int64_t dim = draw.one_of({1, 3, 8, 17, 32, 40, 64, 79, 128});
    const std::int64_t value_dim = seed % 2 == 0 ? dim : draw.between(1, 80);
    check_against_reference(masked(static_cast<int>(seed) % AnyMask::kKinds, draw.between(1, 150)),
                            noise<T>({batch, heads, queries, dim}, seed),
                            noise<T>({batch, kv_heads, keys, dim}, seed + 1000),
                            noise<T>({batch, kv_heads, keys, value_dim}, seed + 2000));
  }
}

TEST_CASE_TEMPLATE("heads of 576 with values of 512 match the reference", T, float, attn::bf16, attn::f16) {
  for (const std::int64_t queries : {1, 16}) {
    check_against_reference(masked(1), noise<T>({1, 16, queries, 576}, 1), noise<T>({1, 1, 150, 576}, 2),
                            noise<T>({1, 1, 150, 512}, 3));
  }
}

TEST_CASE_TEMPLATE("rotation, modifiers and biases together match the reference", T, float, attn::bf16) {
  for (const std::int64_t queries : {1, 3, 64, 300}) {
    for (const int kind : {0, 1, 2, 4}) {
      check_against_reference(everything(kind, 6, kind == 1 ? 64 : 38, kind % 4 == 0),
                              noise<T>({1, 6, queries, 64}, 1), noise<T>({1, 2, 300, 64}, 2),
                              noise<T>({1, 2, 300, 24}, 3));
    }
  }
}

TEST_CASE("tiny heads, whose allowance is a few roundings, stay within it when values share a sign") {
  for (const std::int64_t dim : {1, 2, 3, 5, 8}) {
    for (const std::int64_t queries : kQueryCounts) {
      check_against_reference(masked(1), noise({1, 2, queries, dim}, 1), noise({1, 1, 200, dim}, 2),
                              noise({1, 1, 200, 33}, 3, 1, 3));
    }
  }
}

TEST_CASE("rounding does not build up over 65,536 keys whose values share a sign") {
  const auto k = noise({1, 1, 65536, 64}, 2);
  const auto v = noise({1, 1, 65536, 16}, 3, 1, 3);
  check_against_reference(masked(1), noise({1, 1, 1, 64}, 1), k, v);
  check_against_reference(masked(2, 40000), noise({1, 4, 16, 64}, 1), k, v);
}

TEST_CASE_TEMPLATE("logits 30 times larger match the reference", T, float, attn::f16) {
  for (const std::int64_t queries : kQueryCounts) {
    check_against_reference(masked(1), noise<T>({1, 2, queries, 64}, 1, 30), noise<T>({1, 1, 1200, 64}, 2),
                            noise<T>({1, 1, 1200, 64}, 3));
  }
}

TEST_CASE("scattered positions and ragged key counts match the reference") {
  for (const std::int64_t queries : kQueryCounts) {
    Draw draw(7);
    Tensor<std::int32_t> q_positions({2, queries});
    Tensor<std::int32_t> k_positions({2, 2, 1100});
    for (std::int32_t& position : q_positions) position = draw.between(0, 3000);
    for (std::int32_t i = 0; i < k_positions.size(); ++i)
      k_positions.data()[i] = i % 1100 * 3 + draw.between(0, 40);
    const auto counts = tensor<std::int32_t>({2, 2}, {1100, 0, 1025, 37});
    const auto q = noise({2, 4, queries, 32}, 1);
    const auto k = noise({2, 2, 1100, 32}, 2);
    const auto v = noise({2, 2, 1100, 32}, 3);
    for (const int kind : {1, 2, 4}) {
      check_against_reference(masked(kind, 500), q, k, v,
                              {.q_positions = q_positions, .k_positions = k_positions, .key_counts = counts});
      check_against_reference(everything(kind, 4, 32), q, k, v, {.key_counts = counts});
    }
  }
}

TEST_CASE_TEMPLATE("1, 2 and 5 threads give the same bits", T, float, attn::bf16) {
  const auto spec = everything(1, 4, 64);
  const auto k = noise<T>({1, 1, 5000, 64}, 2);
  const auto v = noise<T>({1, 1, 5000, 64}, 3);
  for (const std::int64_t queries : {1, 3, 64, 520}) {
    const auto q = noise<T>({1, 4, queries, 64}, 1);
    const auto one = attn::attend(attn::Cpu{.threads = 1}, spec, q, k, v);
    const auto mass = attn::key_mass(attn::Cpu{.threads = 1}, spec, q, k, one.lse);
    for (const int threads : {2, 5}) {
      const auto many = attn::attend(attn::Cpu{.threads = threads}, spec, q, k, v);
      CHECK(same_bits(many.out, one.out));
      CHECK(same_bits(many.lse, one.lse));
      CHECK(same_bits(attn::key_mass(attn::Cpu{.threads = threads}, spec, q, k, one.lse), mass));
    }
  }
}

TEST_CASE("a sequence gets the same bits alone and in a ragged batch") {
  const auto k = noise({2, 1, 2500, 32}, 2);
  const auto v = noise({2, 1, 2500, 32}, 3);
  const auto counts = tensor<std::int32_t>({2}, {2500, 1301});
  for (const std::int64_t queries : kQueryCounts) {
    const auto q = noise({2, 2, queries, 32}, 1);
    const auto both = attn::attend(attn::Cpu{}, masked(1), q, k, v, {.key_counts = counts});
    const auto alone =
        attn::attend(attn::Cpu{}, masked(1), q.view().slice(0, 1, 1),
                     k.view().slice(0, 1, 1).slice(2, 0, 1301), v.view().slice(0, 1, 1).slice(2, 0, 1301));
    CHECK(same_bits(both.out.view().slice(0, 1, 1), alone.out));
  }
}

TEST_CASE_TEMPLATE("NaN and infinity in hidden keys and values change no bit", T, float, attn::f16) {
  constexpr std::int64_t kKeys = 200;
  for (const std::int64_t queries : kQueryCounts) {
    for (const float poison : {kNan, kInf}) {
      const auto q = noise<T>({1, 2, queries, 32}, 1);
      auto k = noise<T>({1, 1, kKeys, 32}, 2);
      auto v = noise<T>({1, 1, kKeys, 32}, 3);
      const auto clean = attn::attend(attn::Cpu{}, masked(1), q, k, v);
      const auto check_only_last_query_changed = [&] {
        const auto dirty = attn::attend(attn::Cpu{}, masked(1), q, k, v);
        CHECK(
            same_bits(dirty.out.view().slice(2, 0, queries - 1), clean.out.view().slice(2, 0, queries - 1)));
        CHECK_FALSE(std::isfinite(static_cast<float>(dirty.out(0, 1, queries - 1, 5))));
      };
      v(0, 0, kKeys - 1, 5) = static_cast<T>(poison);
      check_only_last_query_changed();
      k(0, 0, kKeys - 1, 9) = static_cast<T>(poison);
      check_only_last_query_changed();
    }
  }
}

TEST_CASE("keys beyond a head's count are never used") {
  const auto counts = tensor<std::int32_t>({1}, {67});
  for (const std::int64_t queries : kQueryCounts) {
    const auto q = noise({1, 1, queries, 16}, 1);
    auto k = noise({1, 1, 100, 16}, 2);
    const auto clean = attn::attend(attn::Cpu{}, masked(0), q, k, k, {.key_counts = counts});
    std::fill(k.begin() + 67 * 16, k.end(), kNan);
    CHECK(same_bits(attn::attend(attn::Cpu{}, masked(0), q, k, k, {.key_counts = counts}).out, clean.out));
    CHECK(attn::key_mass(attn::Cpu{}, masked(0), q, k, clean.lse, {.key_counts = counts})(0, 0, 67) == 0);
  }
}

TEST_CASE("a NaN query spoils its own row and no other") {
  for (const std::int64_t queries : kQueryCounts) {
    for (const std::int64_t keys : {1, 9, 1500}) {
      auto q = noise({1, 1, queries, 16}, 1);
      const auto k = noise({1, 1, keys, 16}, 2);
      const auto clean = attn::attend(attn::Cpu{}, masked(0), q, k, k);
      q(0, 0, 0, 3) = kNan;
      const auto dirty = attn::attend(attn::Cpu{}, masked(0), q, k, k);
      CHECK(std::all_of(dirty.out.begin(), dirty.out.begin() + 16, [](float x) { return std::isnan(x); }));
      CHECK(std::isnan(dirty.lse(0, 0, 0)));
      CHECK(same_bits(dirty.out.view().slice(2, 1, queries - 1), clean.out.view().slice(2, 1, queries - 1)));
    }
  }
}

TEST_CASE("logits near 1e36 are right, and an overflow gives NaN, never zeros") {
  const auto v = tensor({1, 1, 3, 1}, {1, 2, 4});
  for (const std::int64_t queries : kQueryCounts) {
    const auto q = filled({1, 1, queries, 1}, 1e18);
    const auto large =
        attn::attend(attn::Cpu{}, masked(0), q, tensor({1, 1, 3, 1}, {-3e18, -1e18, -2e18}), v);
    CHECK(large.out(0, 0, 1, 0) == 2);
    CHECK(large.lse(0, 0, 1) == doctest::Approx(-1e36));
    CHECK(
        std::isnan(attn::attend(attn::Cpu{}, masked(0), q, filled({1, 1, 3, 1}, -1e30), v).out(0, 0, 1, 0)));
  }
}

TEST_CASE("values up to 1e35 stay finite, and subnormal ones are not flushed") {
  for (const std::int64_t queries : kQueryCounts) {
    const Tensor<float> q({1, 1, queries, 16});
    const Tensor<float> k({1, 1, 5000, 16});
    for (const double value : {0x1p116, 0x1p-140}) {
      CHECK(attn::attend(attn::Cpu{}, masked(0), q, k, filled({1, 1, 5000, 8}, value)).out(0, 0, 1, 7) ==
            value);
    }
  }
}

TEST_CASE("every thread uses the caller's rounding mode, and the caller keeps it") {
  const auto q = noise({1, 4, 256, 32}, 1);
  const auto nearest = attn::attend(attn::Cpu{.threads = 2}, masked(1), q, q, q);
  REQUIRE(std::fesetround(FE_TOWARDZERO) == 0);
  const auto one = attn::attend(attn::Cpu{.threads = 1}, masked(1), q, q, q);
  const auto two = attn::attend(attn::Cpu{.threads = 2}, masked(1), q, q, q);
  CHECK(std::fegetround() == FE_TOWARDZERO);
  std::fesetround(FE_TONEAREST);
  CHECK(same_bits(one.out, two.out));
  CHECK(same_bits(attn::attend(attn::Cpu{.threads = 2}, masked(1), q, q, q).out, nearest.out));
}

TEST_CASE_TEMPLATE("the matrix product matches Eigen's in double, at any thread count", T, float,
                   attn::bf16) {
  for (const std::int64_t rows : {1, 3, 40, 300}) {
    for (const std::int64_t depth : {5, 64, 531}) {
      const auto x = noise<T>({rows, depth}, 1);
      const auto w = noise<T>({151, depth}, 2, 1 / std::sqrt(static_cast<float>(depth)));
      const auto wide_x = attn::cast<double>(attn::Reference{}, x);
      const auto wide_w = attn::cast<double>(attn::Reference{}, w);
      Tensor<double> exact({rows, 151});
      attn::Reference{}.matmul(wide_x.view(), wide_w.view(), exact.view());
      Tensor<T> one({rows, 151});
      Tensor<T> five({rows, 151});
      attn::Cpu{.threads = 1}.matmul(x.view(), w.view(), one.view());
      attn::Cpu{.threads = 5}.matmul(x.view(), w.view(), five.view());
      CHECK(max_gap(one, exact) <= 4e-6 + 8 * kRoundoff<T>);  // results stay below 8
      CHECK(same_bits(one, five));
    }
  }
}
