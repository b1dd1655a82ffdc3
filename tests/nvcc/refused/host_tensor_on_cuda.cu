// Error: attn: a tensor is not in the backend's memory
#include <attn/cuda.hpp>

void use(const attn::Tensor<float>& q, const attn::Tensor<float, attn::Device>& k) {
  attn::weights(attn::Cuda{}, attn::spec(), q, k);
}
