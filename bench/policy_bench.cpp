// Position encoders and score modifiers, against plain causal attention.
#include "variant.hpp"

namespace bench::policy_bench {

/// These attend to tensors, so a rotation turns every key at each call. cpu/caches has keys that were turned
/// once.
BENCH_CASES(positions) {
  namespace position = attn::position;
  add_variant("positions", "rope", causal().position(position::Rope{{.dim = 128}}));
  add_variant("positions", "alibi", causal().position(position::Alibi{8}));
  add_variant("positions", "t5",
              causal().position(position::T5Bias{noise<float>({32, 8}, 4), {.bidirectional = false}}));
}

BENCH_CASES(scores) { add_variant("scores", "soft_cap", causal().score(attn::score::SoftCap{30})); }

}  // namespace bench::policy_bench
