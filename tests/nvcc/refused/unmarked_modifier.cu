// Error: calling a __host__ function.*Decay
#include <attn/cuda.hpp>

struct Decay {
  float operator()(float score, attn::Site s) const { return score - static_cast<float>(s.q_pos - s.k_pos); }
};

void use(attn::View<const float, attn::Device> x) {
  attn::weights(attn::Cuda{}, attn::spec().score(attn::score::SoftCap{1}).score(Decay{}), x, x);
}
