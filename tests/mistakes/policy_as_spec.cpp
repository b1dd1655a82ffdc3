// Error: attn::spec
#include "attn/core/spec.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/mask/causal.hpp"
#include "attn/ops/attend.hpp"

const attn::Tensor<float> x({1, 1, 4, 8});
const auto result = attn::attend(attn::Cpu{}, attn::mask::Causal{}, x, x, x);
