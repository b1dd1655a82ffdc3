// Where queries sit when there are fewer of them than keys. Every kernel must agree.
#include <doctest/doctest.h>

#include <cstdint>
#include <vector>

#include "conformance/subject.hpp"
#include "conformance/tolerance.hpp"
#include "support/tensors.hpp"

TEST_CASE_TEMPLATE("both causal alignments give the running means of 1, 3 and 5 in every kernel", T, float,
                   attn::bf16, attn::f16) {
  const auto k = filled<T>({1, 1, 3, 1}, 1);
  const auto v = tensor<T>({1, 1, 3, 1}, {1, 3, 5});
  // So many heads to one KV head take a prefill kernel, however few the queries.
  for (const std::int64_t heads : {1, 48}) {
    const auto check_means = [&](const std::vector<double>& means, const attn::Options<>& options) {
      const auto q = filled<T>({1, heads, static_cast<std::int64_t>(means.size()), 1}, 0);
      const auto out = subject::run(kCausal, q, k, v, options).out;
      for (std::int64_t head = 0; head < heads; ++head)
        CHECK(max_gap(out.view().slice(1, head, 1), means) <= 1e-6);
    };
    check_means({1}, {.q_start = 0});
    check_means({1, 2}, {.q_start = 0});
    check_means({3}, {});
    check_means({2, 3}, {});
  }
}

TEST_CASE_TEMPLATE("top-left queries see only the first keys, though the keys are split", T, float,
                   attn::bf16) {
  const auto k = noise<T>({1, 1, 2100, 16}, 2);
  const auto v = noise<T>({1, 1, 2100, 16}, 3);
  for (const std::int64_t queries : kQueryCounts) {
    const auto q = noise<T>({1, 2, queries, 16}, 1);
    check_against_reference(kCausal, q, k, v, {.q_start = 0});
    const auto first = subject::run(kCausal, q, k, v, {.q_start = 0}).out;
    CHECK(same_bits(first.view().slice(1, 0, 1).slice(2, 0, 1), v.view().slice(2, 0, 1)));
  }
}
