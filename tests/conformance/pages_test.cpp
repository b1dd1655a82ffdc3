// The hardest call that the backend interface must carry: MLA's latent in INT8 pages, ragged after H2O, with
// scattered queries and a user's mask.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <utility>

#include "conformance/subject.hpp"
#include "conformance/tolerance.hpp"
#include "support/tensors.hpp"

namespace {

using attn::Tensor;

constexpr std::int64_t kTokens = 120;
constexpr std::int64_t kHeads = 16;
constexpr std::int32_t kPageSize = 7;
constexpr std::int64_t kPagesPerSequence = 12;
constexpr std::int64_t kSlots = 2 * kPagesPerSequence * kPageSize;
constexpr std::int32_t kBudgets[] = {83, 30};

/// Two sequences' survivors, in shuffled pages and, for the reference, as dense tensors.
template <class Stored, class T>
class Survivors {
 public:
  Survivors(std::int64_t dim, std::int64_t value_dim)
      : value_dim_(value_dim), rows_({kSlots, dim}), dense_({2, 1, kBudgets[0], dim}) {
    std::iota(table_.begin(), table_.end(), 0);
    std::shuffle(table_.begin(), table_.end(), std::mt19937(1));
    std::fill(scales_.begin(), scales_.end(), kNan);
    const auto latent = noise<T>({2, 1, kTokens, dim}, 2);
    const auto mass =
        subject::run(kCausal, noise<T>({2, 1, kTokens, dim}, 3), latent, latent.view().slice(3, 0, 8)).mass;
    for (std::int32_t batch = 0; batch < 2; ++batch) {
      const std::int32_t budget = kBudgets[batch];
      const auto kept =
          subject::top_k(mass.view().slice(0, batch, 1), budget, attn::select::H2O::protect(budget));
      counts_(batch, 0) = budget;
      for (std::int32_t index = 0; index < budget; ++index) {
        store(batch, index, kept(0, 0, index), latent.view().at(batch, 0, kept(0, 0, index)));
      }
    }
  }

  Pages<Stored, T> pages() const {
    return {rows_,
            scales_,
            positions_,
            table_,
            counts_,
            kPageSize,
            {2, 1, kBudgets[0], rows_.extent(1), value_dim_}};
  }

  Expected expected(const AnyMask& mask, const Tensor<T>& q, attn::Options<> options) const {
    options.k_positions = dense_positions_;
    options.key_counts = counts_;
    return expect(attn::spec().mask(mask), widened(q), widened(dense_),
                  widened(dense_.view().slice(3, 0, value_dim_)), options);
  }

 private:
  /// Scales are powers of two, so that every element type holds a token exactly.
  void store(std::int32_t batch, std::int32_t index, std::int32_t position, const T* token) {
    const std::int32_t slot = pages().slot({batch, 0}, index);
    positions_(slot) = dense_positions_(batch, 0, index) = position;
    scales_(slot) = position % 2 == 0 ? 0x1p-4F : 0x1p-3F;
    for (std::int64_t c = 0; c < rows_.extent(1); ++c) {
      const float steps = std::round(static_cast<float>(token[c]) / scales_(slot));
      const float rounded = steps * scales_(slot);
      rows_(slot, c) = static_cast<Stored>(Pages<Stored, T>::kQuantised ? steps : rounded);
      dense_(batch, 0, index, c) = static_cast<T>(rounded);
    }
  }

  std::int64_t value_dim_;
  Tensor<Stored> rows_;
  Tensor<T> dense_;
  Tensor<float> scales_{{kSlots}};
  Tensor<std::int32_t> positions_{{kSlots}};
  Tensor<std::int32_t> dense_positions_{{2, 1, kBudgets[0]}};
  Tensor<std::int32_t> table_{{2, 1, kPagesPerSequence}};
  Tensor<std::int32_t> counts_{{2, 1}};
};

template <class Stored, class T>
void check_pages(std::int64_t dim, std::int64_t value_dim) {
  const Survivors<Stored, T> survivors(dim, value_dim);
  const AnyMask mask{MaskKind::CausalSpeckle};
  const auto scattered = tensor<std::int32_t>({2, 5}, {119, 3, 64, 200, 17, 0, 119, 110, 45, 46});
  for (const std::int64_t queries : {1, 5}) {
    const auto q = noise<T>({2, kHeads, queries, dim}, 4);
    const attn::Options<> options{.q_positions = scattered.view().slice(1, 0, queries)};
    const Expected expected = survivors.expected(mask, q, options);
    expected.check(subject::run(mask, q, survivors.pages(), options));

    const auto spec = attn::spec().mask(mask);
    auto plain = attn::attend(attn::Reference{}, spec, q, survivors.pages(), options);
    auto mass = attn::key_mass(attn::Reference{}, spec, q, survivors.pages(), plain.lse, options);
    expected.check(subject::Outcome<T>{std::move(plain.out), std::move(plain.lse), std::move(mass)});
  }
}

}  // namespace

TEST_CASE("a latent of 576 with values of 512 is read from ragged pages, quantised or in place") {
  check_pages<std::int8_t, float>(576, 512);
  check_pages<std::int8_t, attn::bf16>(576, 512);
  check_pages<attn::bf16, attn::bf16>(576, 512);
}

TEST_CASE("ordinary heads are read from pages by the prefill kernel too") {
  check_pages<std::int8_t, attn::bf16>(128, 128);
  check_pages<attn::bf16, attn::bf16>(64, 36);
}
