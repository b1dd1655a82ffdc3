// Error: calling a __host__ function.*angle
#include <attn/cuda.hpp>

struct SlowTurn {
  ATTN_HD attn::Pairing pairing() const { return {.dim = 2}; }
  double angle(int /*pair*/, int position) const { return position / 100.0; }
};

void use(attn::View<const float, attn::Device> x) { attn::encode(attn::Cuda{}, SlowTurn{}, x); }
