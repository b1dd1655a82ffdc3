// The cases of attn-bench-avx2, which is built for AVX2 alone whatever this machine has.
#include "variant.hpp"

namespace bench::avx2_cases {

BENCH_CASES(avx2) {
  const auto decay = [](float score, attn::Site s) {
    return score - 0.001F * static_cast<float>(s.q_pos - s.k_pos);
  };
  add({"avx2", "plain", attention(attn::Cpu{}, causal(), kPrefill), {}, {.least_share = 0.75}});
  add({"avx2",
       "own_modifier",
       attention(attn::Cpu{}, causal().score(decay), kPrefill),
       "avx2/plain",
       {.least_share = 0.6}});
}

}  // namespace bench::avx2_cases
