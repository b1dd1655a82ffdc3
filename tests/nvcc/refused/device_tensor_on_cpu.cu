// Error: attn: k is not in the backend's memory
#include <attn/attn.hpp>
#include <attn/cuda.hpp>

void use(const attn::Tensor<float>& q, const attn::Tensor<float, attn::Device>& k) {
  attn::weights(attn::Cpu{}, attn::spec(), q, k);
}
