// Error: calling a __host__ function.*classify
#include <attn/cuda.hpp>

struct EvenKeys {
  ATTN_HD bool operator()(attn::Site s) const { return s.k_pos % 2 == 0; }
  attn::Coverage classify(const attn::TileBounds& /*tile*/) const { return attn::Coverage::Partial; }
};

void use(attn::View<const float, attn::Device> x) {
  attn::weights(attn::Cuda{}, attn::spec().mask(attn::mask::Causal{} | EvenKeys{}), x, x);
}
