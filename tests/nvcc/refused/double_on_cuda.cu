// Error: double runs on attn::Reference alone
#include <attn/cuda.hpp>

const auto x = attn::zeros<double>(attn::Cuda{}, {1, 1, 4, 8});
const auto result = attn::attend(attn::Cuda{}, attn::spec(), x, x, x);
