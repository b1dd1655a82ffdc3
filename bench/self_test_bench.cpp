// Tiny cases for report_test.cmake, two of them wrong. They exist only if ATTN_BENCH_SELF_TEST is set.
#include <cstdlib>
#include <utility>

#include "variant.hpp"

namespace bench::self_test_bench {

constexpr Size kTiny = prefill(2, 1, 8, 16);

Work tiny() { return attention(attn::Cpu{}, causal(), kTiny)(); }

Work never_written() {
  Work work = tiny();
  work.run = [] {};
  return work;
}

/// It is judged by a scale that differs by a thousandth.
Work slightly_off() {
  Work work = tiny();
  work.check = [] {
    const auto data = Operands<float>::with_keys(kTiny);
    const Judge<float> judge(kTiny, causal().scale(0.25025), data.q, data.k, data.v());
    judge.check(attn::attend(attn::Cpu{}, causal(), data.q, data.k, data.v()).out);
    return judge.cost(0);
  };
  return work;
}

Work allocating() {
  Work work = tiny();
  work.run = [run = std::move(work.run)] {
    const attn::Tensor<float> wasted({1});
    run();
  };
  return work;
}

BENCH_CASES(self_test) {
  if (std::getenv("ATTN_BENCH_SELF_TEST") == nullptr) return;
  add({"self_test/right", "plain", tiny, {}, {.no_allocation = true}});
  add({"self_test/right", "<\"allocating\">", allocating, "self_test/right/plain", {.no_allocation = true}});
  add({"self_test/wrong", "never_written", never_written});
  add({"self_test/wrong", "slightly_off", slightly_off});
}

}  // namespace bench::self_test_bench
