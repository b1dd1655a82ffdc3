// Error: calling a __host__ function.*EvenKeys
#include <attn/attn.hpp>
#include <attn/cuda.hpp>

struct EvenKeys {
  bool operator()(attn::Site s) const { return s.k_pos % 2 == 0; }
};

void use(attn::View<const float, attn::Device> x) {
  attn::weights(attn::Cuda{}, attn::spec().mask(EvenKeys{}), x, x);
}
