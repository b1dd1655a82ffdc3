// Choosing survivors, against a stable sort.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "conformance/subject.hpp"
#include "support/error_line.hpp"
#include "support/tensors.hpp"

using Ints = std::vector<std::int32_t>;

TEST_CASE("protected tokens win whatever the scores, and ties keep the more recent") {
  for (const double score : {1.0, 0x1p24, double{kInf}}) {
    const auto scores = filled({1, 1, 6}, score);
    CHECK(elements(subject::top_k(scores, 2, {.last = 2})) == Ints{4, 5});
    CHECK(elements(subject::top_k(scores, 3, {.first = 1})) == Ints{0, 4, 5});
  }
  const auto zeros = tensor({1, 1, 3}, {0.0, -0.0, -1});
  CHECK(elements(subject::top_k(zeros, 1)) == Ints{1});
  CHECK(elements(subject::top_k(zeros, 9, {.first = 2, .last = 32})) == Ints{0, 1, 2});
}

TEST_CASE("top_k agrees with a stable sort, in every head") {
  constexpr std::int32_t kTokens = 700;
  for (std::int32_t kept = 5; kept <= kTokens; kept += 139) {
    auto scores = noise({2, 2, kTokens}, static_cast<std::uint32_t>(kept));
    for (std::int64_t i = 0; i < scores.size(); i += 2) scores.data()[i] = std::round(scores.data()[i]);
    Ints expected;
    for (int head = 0; head < 4; ++head) {
      const float* const row = scores.data() + head * kTokens;
      Ints order(kTokens - 5);
      std::iota(order.begin(), order.end(), 2);
      std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return row[a] < row[b]; });
      order.insert(order.end(), {0, 1, kTokens - 3, kTokens - 2, kTokens - 1});
      std::sort(order.end() - kept, order.end());
      expected.insert(expected.end(), order.end() - kept, order.end());
    }
    CHECK(elements(subject::top_k(scores, kept, {2, 3})) == expected);
  }
}

TEST_CASE("the first NaN score is named") {
  auto scores = noise({2, 2, 700}, 1);
  for (const int token : {333, 334, 400, 699}) scores(1, 0, token) = kNan;
  check_error_line<attn::ArgumentError>([&] { subject::top_k(scores, 10); },
                                        {"token 333 of KV head 0 in sequence 1"});
}
