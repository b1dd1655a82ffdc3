// Error: (no instance of|no match for call to|no matching function for call to).*attn::Tensor<.*attn::Device
#include <attn/cuda.hpp>

float use(const attn::Tensor<float, attn::Device>& x) { return x(0); }
