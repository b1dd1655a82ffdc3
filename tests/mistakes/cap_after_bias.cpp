// Error: add SoftCap before Bias
#include "attn/core/spec.hpp"
#include "attn/score/bias.hpp"
#include "attn/score/soft_cap.hpp"

const auto spec =
    attn::spec().score(attn::score::Bias{attn::Tensor<float>({8})}).score(attn::score::SoftCap{30});
