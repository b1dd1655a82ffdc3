// Element types, tensors, views and the maths that policies use.
#include <doctest/doctest.h>

#include <Eigen/Core>
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "attn/core/math.hpp"
#include "attn/core/random.hpp"
#include "attn/core/tensor.hpp"
#include "support/error_line.hpp"
#include "support/tensors.hpp"

namespace core_test {

using attn::Shape;
using attn::Tensor;
using attn::View;

static_assert(!std::is_constructible_v<View<const float>, Tensor<float>>, "a view refuses a temporary");
static_assert(!std::is_constructible_v<View<float>, const Tensor<float>&>, "and keeps const");
static_assert(!std::is_convertible_v<float, attn::bf16> && !std::is_convertible_v<attn::f16, float>);

/// Counts disagreements with Eigen's type of the same format, on every value and around every rounding
/// boundary.
template <class Ours, class Eigens>
int conversion_mismatches() {
  int mismatches = 0;
  const auto differ = [](float a, float b) {
    return std::isnan(a) ? !std::isnan(b)
                         : std::bit_cast<std::uint32_t>(a) != std::bit_cast<std::uint32_t>(b);
  };
  const auto widen = [](std::uint32_t bits) {
    return static_cast<float>(Eigen::numext::bit_cast<Eigens>(static_cast<std::uint16_t>(bits)));
  };
  for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
    const float value = widen(bits);
    mismatches +=
        differ(static_cast<float>(std::bit_cast<Ours>(static_cast<std::uint16_t>(bits))), value) ? 1 : 0;
    const float tie = value / 2 + widen(bits + 1) / 2;
    for (const float x :
         {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, tie * 2), value * 1.0004F}) {
      mismatches += differ(static_cast<float>(Ours(x)), static_cast<float>(Eigens(x))) ? 1 : 0;
    }
  }
  return mismatches;
}

TEST_CASE("16-bit conversions round as Eigen's do") {
  CHECK(conversion_mismatches<attn::bf16, Eigen::bfloat16>() == 0);
  CHECK(conversion_mismatches<attn::f16, Eigen::half>() == 0);
  CHECK(static_cast<float>(attn::f16(65519.0F)) == 65504);
  CHECK(static_cast<float>(attn::f16(65520.0F)) == kInf);
}

TEST_CASE("a tensor starts as zeros, is row-major, and copies deeply") {
  Tensor<float> a({2, 3, 4});
  CHECK(elements(a) == std::vector<float>(24));
  a(1, 2, 1) = 7;
  CHECK(a.data()[21] == 7);
  Tensor<float> b = a;
  b(1, 2, 1) = 8;
  CHECK(a(1, 2, 1) == 7);
  const float* const memory = b.data();
  a = std::move(b);
  CHECK(a.data() == memory);
  CHECK(Tensor<float>({3, 0, 5}).size() == 0);
}

TEST_CASE("impossible shapes and slices are refused") {
  const Tensor<float> t({2, 3});
  const std::int64_t huge = std::int64_t{1} << 40;
  check_error_line<attn::ShapeError>([] { return Tensor<float>({2, -3}); }, {"[2, -3]", "negative"});
  check_error_line<attn::ShapeError>([&] { return Tensor<float>({huge, huge}); }, {"2^59"});
  check_error_line<attn::ShapeError>([] { return Shape{1, 2, 3, 4, 5}; }, {"more than 4 axes"});
  check_error_line<attn::ShapeError>([&] { t.view().slice(1, 2, 2); }, {"2 entries from 2", "[2, 3]"});
  check_error_line<attn::ShapeError>([&] { t.view().transposed(0, 2); }, {"no axis 2"});
  check_error_line<attn::ShapeError>([&] { t.view().transposed(0, 1).reshaped({6}); }, {"contiguous"});
}

TEST_CASE("token-major memory wraps without a copy") {
  std::vector<float> memory{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const auto view = attn::token_major(memory.data(), {1, 3, 2, 2});
  CHECK(view.shape() == Shape{1, 2, 3, 2});
  CHECK(elements(view) == std::vector<float>{0, 1, 4, 5, 8, 9, 2, 3, 6, 7, 10, 11});
  CHECK(&view(0, 1, 2, 0) == &memory[10]);
}

TEST_CASE("Eigen matrices of either order, and their blocks, wrap without a copy") {
  Eigen::MatrixXf columns(3, 4);
  Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor> rows(3, 4);
  CHECK(attn::from_matrix(columns, 2).shape() == Shape{1, 2, 3, 2});
  CHECK(&attn::from_matrix(columns, 2)(0, 1, 2, 1) == &columns(2, 3));
  CHECK(&attn::from_matrix(rows, 2)(0, 1, 1, 0) == &rows(1, 2));
  CHECK(&attn::from_matrix(rows.block(1, 1, 2, 3))(0, 0, 1, 2) == &rows(2, 3));
  check_error_line<attn::ShapeError>([&] { attn::from_matrix(rows, 3); }, {"4 columns", "3 heads"});
}

TEST_CASE("math::exp and math::tanh stay within their stated errors") {
  double worst_exp = 0;
  double worst_tanh = 0;
  for (int i = -870000; i <= 880000; ++i) {
    const float x = static_cast<float>(i) / 10000;
    worst_exp = std::max(worst_exp, std::fabs(attn::math::exp(x) / std::exp(double{x}) - 1));
    for (const float y : {x / 7, x * 1e-6F}) {
      if (y != 0)
        worst_tanh = std::max(worst_tanh, std::fabs(attn::math::tanh(y) / std::tanh(double{y}) - 1));
    }
  }
  CHECK(worst_exp < 2e-7);
  CHECK(worst_tanh < 3e-7);
  CHECK(attn::math::exp(-kInf) == 0);
  CHECK(attn::math::exp(1000.0F) == kInf);
  CHECK(attn::math::tanh(-kInf) == -1);
  CHECK(std::isnan(attn::math::exp(kNan)));
  CHECK(std::isnan(attn::math::tanh(kNan)));
  CHECK(attn::math::select(false, kNan, 2.0F) == 2);
}

TEST_CASE("the branch-free cosine and sine are as good as their angle") {
  std::vector<double> errors;
  for (int i = -2000; i <= 2000; ++i) {
    for (const double angle : {i * 0.00317, i * 1.0, i * 1000003.7}) {
      const attn::detail::CosSin turn = attn::detail::cos_sin(angle);
      errors.push_back(std::hypot(turn.cos - std::cos(angle), turn.sin - std::sin(angle)) /
                       (8 + std::fabs(angle)));
    }
  }
  CHECK(max_gap(errors, std::vector<double>(errors.size())) < 4e-16);
}

TEST_CASE("the counter-based generator gives its published first value") {
  CHECK(attn::detail::hash(0) == 0xE220A8397B1DCDAFU);  // SplitMix64 from the seed 0
  CHECK(attn::detail::uniform(1, 0, 0, 0, 0) == doctest::Approx(0.20526));
}

}  // namespace core_test
