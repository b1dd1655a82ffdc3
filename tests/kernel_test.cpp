// `Cpu` as the conformance suite's subject, and what it alone promises. `make test-isa` runs both on every
// instruction set.
#include <doctest/doctest.h>

#include <cfenv>
#include <cmath>
#include <cstdint>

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

TEST_CASE("batch_invariant holds where segments would otherwise grow") {
  check_invariance<float>(kCausal.masked(), 128 * 960 + 1, 2, 16);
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

TEST_CASE_TEMPLATE("NaN and infinity in hidden values change no bit", T, float, attn::f16) {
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
