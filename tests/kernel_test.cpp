// `Cpu` as the conformance suite's subject, and what it alone promises. Both run on every instruction set.
#include <doctest/doctest.h>

#include <cfenv>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>

#include "attn/attn.hpp"
#include "support/tensors.hpp"

inline attn::Cpu subject_backend() { return {}; }
#include "conformance/subject_on.hpp"

TEST_CASE_TEMPLATE("1, 2 and 5 threads give the same bits", T, float, attn::bf16) {
  const auto spec = Recipe{{MaskKind::Causal}, 64}.everything(4);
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

TEST_CASE_TEMPLATE("gradients have the same bits on any threads, in any order of a pool's jobs", T, float,
                   attn::bf16) {
  const auto backwards = [](int count, const std::function<void(int)>& job) {
    while (count-- > 0) job(count);
  };
  const auto q = noise<T>({3, 4, 150, 16}, 1);
  const auto k = noise<T>({3, 2, 300, 16}, 2);
  const auto table = noise({8, 4}, 3);
  for (const attn::Shape& shape : {attn::Shape{150, 300}, attn::Shape{300}, attn::Shape{150, 1}}) {
    const auto bias = noise(shape, 4);
    const auto spec = training::Policies{{8}, 0.5F, 0.125F, bias, table, {0.25, 3}}.spec(
        attn::Cpu{}, {.mask = {MaskKind::Window, 170}, .sink = 1}, 4);
    const auto result = attn::attend(attn::Cpu{.threads = 1}, spec, q, k, k);
    const auto one = attn::backward(attn::Cpu{.threads = 1}, spec, q, k, k, result, q);
    for (const attn::Cpu& cpu :
         {attn::Cpu{.threads = 7}, attn::Cpu{.threads = 2, .parallel_for = backwards}}) {
      CHECK(same_bits(attn::attend(cpu, spec, q, k, k).out, result.out));
      auto many = attn::backward(cpu, spec, q, k, k, result, q);
      CHECK((same_bits(many.q, one.q) && same_bits(many.k, one.k) && same_bits(many.v, one.v)));
      CHECK((same_bits(many.bias, one.bias) && same_bits(many.t5_table, one.t5_table) &&
             same_bits(many.sinks, one.sinks)));
      // Without tables, the queue has another order.
      attn::backward_into(cpu, spec, q, k, k, result, q, {many.q, many.k, many.v});
      CHECK((same_bits(many.q, one.q) && same_bits(many.k, one.k) && same_bits(many.v, one.v)));
    }
  }
}

/// The last `queries` queries at once, against the same in chunks, each of which sees only the keys up to it.
template <class T, class S>
void check_invariance(const S& spec, std::int64_t keys, std::int64_t queries, std::int64_t dim) {
  const auto q = noise<T>({1, 4, queries, dim}, 1);
  const auto k = noise<T>({1, 1, keys, dim}, 2);
  const auto whole = attn::attend(attn::Cpu{.threads = 1, .batch_invariant = true}, spec, q, k, k);
  for (const std::int64_t chunk : {1, 3, 16}) {
    for (std::int64_t first = 0; first + chunk <= queries; first += chunk) {
      const auto past = k.view().slice(2, 0, keys - queries + first + chunk);
      const auto part = attn::attend(attn::Cpu{.threads = 2, .batch_invariant = true}, spec,
                                     q.view().slice(2, first, chunk), past, past);
      CHECK(same_bits(part.out, whole.out.view().slice(2, first, chunk)));
      CHECK(same_bits(part.lse, whole.lse.view().slice(2, first, chunk)));
    }
  }
}

TEST_CASE_TEMPLATE("batch_invariant gives prefill, chunks and decoding the same bits", T, float, attn::bf16) {
  check_invariance<T>(kCausal.masked(), 40, 40, 7);
  check_invariance<T>(kCausal.masked(), 975, 35, 24);  // across the end of a segment
  check_invariance<T>(Recipe{{MaskKind::Causal}, 32}.everything(4), 1930, 20, 32);
}

TEST_CASE("batch_invariant holds where segments would otherwise grow" * doctest::test_suite("long")) {
  check_invariance<float>(kCausal.masked(), 128 * 960 + 1, 2, 16);
}

TEST_CASE_TEMPLATE("decoding on rows that lie end to end has the bits of rows with gaps", T, float,
                   attn::bf16) {
  constexpr std::int64_t kKeys = 1100;  // two segments, and a last tile that is not whole
  const auto spec = kCausal.masked();
  for (const auto& sizes : {std::pair{64, 64}, {128, 128}, {192, 128}}) {
    const std::int64_t dim = sizes.first;
    const std::int64_t value_dim = sizes.second;
    const auto gapped_k = noise<T>({1, 1, kKeys, dim + 16}, 2);
    auto gapped_v = noise<T>({1, 1, kKeys, value_dim + 16}, 3);
    gapped_v(0, 0, 1050, 5) = T(NAN);  // hidden, in a whole tile that the query sees a part of
    const auto k = gapped_k.view().slice(3, 0, dim);
    const auto v = gapped_v.view().slice(3, 0, value_dim);
    const auto tight_k = attn::to(attn::Cpu{}, k);
    const auto tight_v = attn::to(attn::Cpu{}, v);
    for (const std::int64_t heads : {1, 2, 3, 4}) {
      CAPTURE(dim);
      CAPTURE(heads);
      const auto q = noise<T>({1, heads, 1, dim}, 1);
      for (const std::int64_t position : {1040, 1099}) {
        const attn::Options<> options{.q_start = position};
        const auto gapped = attn::attend(attn::Cpu{}, spec, q, k, v, options);
        const auto tight = attn::attend(attn::Cpu{}, spec, q, tight_k, tight_v, options);
        CHECK(std::isnan(float(tight.out(0, 0, 0, 5))) == (position >= 1050));
        CHECK(same_bits(tight.out.view().slice(3, 6, value_dim - 6),
                        gapped.out.view().slice(3, 6, value_dim - 6)));
        CHECK(same_bits(attn::key_mass(attn::Cpu{}, spec, q, tight_k, tight.lse, options),
                        attn::key_mass(attn::Cpu{}, spec, q, k, gapped.lse, options)));
      }
    }
  }
}

TEST_CASE("every thread uses the caller's rounding mode, and the caller keeps it") {
  const auto q = noise({1, 4, 256, 32}, 1);
  const auto nearest = attn::attend(attn::Cpu{.threads = 2}, kCausal.masked(), q, q, q);
  REQUIRE(std::fesetround(FE_TOWARDZERO) == 0);
  const auto one = attn::attend(attn::Cpu{.threads = 1}, kCausal.masked(), q, q, q);
  const auto two = attn::attend(attn::Cpu{.threads = 2}, kCausal.masked(), q, q, q);
  CHECK(std::fegetround() == FE_TOWARDZERO);
  std::fesetround(FE_TONEAREST);
  CHECK(same_bits(one.out, two.out));
  CHECK(same_bits(attn::attend(attn::Cpu{.threads = 2}, kCausal.masked(), q, q, q).out, nearest.out));
}

TEST_CASE_TEMPLATE("NaN and infinity in hidden values change no bit", T, float, attn::bf16, attn::f16) {
  for (const std::int64_t queries : kQueryCounts) {
    const auto q = noise<T>({1, 2, queries, 32}, 1);
    const auto k = noise<T>({1, 1, 200, 32}, 2);
    auto v = noise<T>({1, 1, 200, 32}, 3);
    const auto clean = subject::run(kCausal, q, k, v);
    for (const float poison : {kNan, kInf}) {
      v(0, 0, 199, 5) = static_cast<T>(poison);
      const auto dirty = subject::run(kCausal, q, k, v);
      CHECK(same_bits(dirty.out.view().slice(2, 0, queries - 1), clean.out.view().slice(2, 0, queries - 1)));
      CHECK_FALSE(std::isfinite(static_cast<float>(dirty.out(0, 1, queries - 1, 5))));
    }
  }
}

// The cases on bf16 below are for the bf16 dot product, which flushes subnormal numbers and takes keys in
// pairs.

TEST_CASE("whatever a hidden bf16 key or value holds, no bit changes, though its neighbour is seen") {
  const auto q = noise<attn::bf16>({1, 1, 64, 18}, 1);
  const auto x = noise<attn::bf16>({1, 1, 100, 18}, 2);
  const attn::Options<> up_to_98{.q_start = 35};
  const auto clean = subject::run(kCausal, q, x, x, up_to_98);
  for (const float poison : {kNan, -kInf, 0x1p-130F, 0x1p127F}) {
    auto spoiled = x;
    spoiled(0, 0, 99, 1) = spoiled(0, 0, 99, 17) = attn::bf16(poison);
    CHECK(same_bits(subject::run(kCausal, q, spoiled, spoiled, up_to_98).out, clean.out));
  }
}

TEST_CASE("bf16 values may be huge, subnormal or infinite, and a tiny weight of a tiny one counts") {
  using attn::bf16;
  const auto q = filled<bf16>({1, 1, 64, 16}, 1);
  attn::Tensor<bf16> k({1, 1, 101, 16});
  for (const double value : {0x1p116, -0x1p-130, double{kInf}}) {
    const auto same = filled<bf16>({1, 1, 101, 19}, value);
    const auto out = subject::run(kUnmasked, q, k, same).out;
    CHECK(max_gap(out, filled<bf16>(out.shape(), value)) == 0);
  }
  // The first key's logit is 64 above the others', and they hold all of the value.
  k(0, 0, 0, 0) = bf16(256.0F);
  auto v = filled<bf16>({1, 1, 101, 1}, 0x1p-36);
  v(0, 0, 0, 0) = bf16(0.0F);
  CHECK(static_cast<float>(subject::run(kUnmasked, q, k, v).out(0, 0, 63, 0)) ==
        doctest::Approx(100 * std::exp(-64.0) * 0x1p-36).epsilon(0x1p-7).scale(0));
}

TEST_CASE("bf16 values that cancel leave what two nearly equal weights differ by") {
  using attn::bf16;
  attn::Tensor<bf16> q({1, 1, 64, 16});
  attn::Tensor<bf16> k({1, 1, 2, 16});
  k(0, 0, 0, 0) = bf16(8.0F);
  for (int row = 0; row < 64; ++row) q(0, 0, row, 0) = bf16(static_cast<float>(row + 1) / 1024);
  const auto v = tensor<bf16>({1, 1, 2, 1}, {1, -1});
  const auto out = subject::run(kUnmasked, q, k, v).out;
  for (int row = 0; row < 64; ++row) {
    CHECK(static_cast<float>(out(0, 0, row, 0)) ==
          doctest::Approx(std::tanh((row + 1) / 1024.0)).epsilon(0x1p-7).scale(0));
  }
}

TEST_CASE("decoding bf16 with one KV head keeps its weights in fp32" *
          doctest::skip(attn::detail::cpu::kLanes < 16)) {
  // Two nearly equal weights on opposite values, beside a small one. Rounded, they would be equal.
  attn::Tensor<attn::bf16> q({1, 32, 1, 16});
  attn::Tensor<attn::bf16> k({1, 1, 3, 16});
  attn::Tensor<attn::bf16> v({1, 1, 3, 16});
  for (std::int64_t head = 0; head < 32; ++head) q(0, head, 0, 0) = attn::bf16(1.0F);
  k(0, 0, 1, 0) = attn::bf16(-0x1p-11F);
  k(0, 0, 2, 0) = attn::bf16(-4.0F);
  v(0, 0, 0, 0) = attn::bf16(1.0F);
  v(0, 0, 1, 0) = attn::bf16(-1.0F);
  const double near = std::exp(-0x1p-11);
  const auto out = attn::attend(attn::Cpu{}, attn::spec().scale(1.0F), q, k, v).out;
  CHECK(std::fabs(float(out(0, 31, 0, 0)) / ((1 - near) / (1 + near + std::exp(-4.0))) - 1) < 0x1p-8);
}

TEST_CASE("bf16 logits are right when a factor is subnormal, or the product overflows before it is scaled") {
  constexpr double kFactors[][3] = {{0x1p120, 0x1p-130, 0x1.8p6},
                                    {0x1p-130, 0x1p126, 1.5},
                                    {0x1p-70, 0x1p-60, 0x1.8p126},
                                    {0x1p70, 0x1p70, -0x1.8p-100}};
  for (const auto& [query, key, scale] : kFactors) {
    const auto k = filled<attn::bf16>({1, 1, 1, 16}, key);
    const auto lse = subject::run({.scale = scale}, filled<attn::bf16>({1, 1, 64, 16}, query), k, k).lse;
    CHECK(lse(0, 0, 63) == 16 * query * key * scale);
  }
}

TEST_CASE_TEMPLATE("the matrix product has the same bits at any thread count", T, float, attn::bf16) {
  for (const std::int64_t rows : {1, 3, 40, 300}) {
    const auto x = noise<T>({rows, 531}, 1);
    const auto w = noise<T>({151, 531}, 2);
    attn::Tensor<T> one({rows, 151});
    attn::Tensor<T> five({rows, 151});
    attn::Cpu{.threads = 1}.matmul(x.view(), w.view(), one.view());
    attn::Cpu{.threads = 5}.matmul(x.view(), w.view(), five.view());
    CHECK(same_bits(one, five));
  }
}
