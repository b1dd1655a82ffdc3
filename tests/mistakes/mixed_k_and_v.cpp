// Error: k and v must have one element type; convert with attn::cast
#include "attn/core/spec.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/ops/attend.hpp"

const attn::Tensor<float> x({1, 1, 4, 8});
const attn::Tensor<attn::bf16> y({1, 1, 4, 8});
const auto result = attn::attend(attn::Cpu{}, attn::spec(), x, x, y);
