// Error: double runs on attn::Reference alone
#include "attn/core/spec.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/ops/attend.hpp"

const attn::Tensor<double> x({1, 1, 4, 8});
const auto result = attn::attend(attn::Cpu{}, attn::spec(), x, x, x);
