// A modifier as a user would write it. docs/benchmarks.md quotes this file.
#include "variant.hpp"

namespace own_policy_bench {

struct Decay {
  float operator()(float score, attn::Site s) const {
    return score - 0.001F * static_cast<float>(s.q_pos - s.k_pos);
  }
};

BENCH_CASES(own_policy) { bench::add_variant("scores", "own_modifier", bench::causal().score(Decay{})); }

}  // namespace own_policy_bench
