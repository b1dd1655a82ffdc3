// Error: calling a __host__ function.*Latest
#include <attn/cuda.hpp>

struct Latest {
  float operator()(const auto& token) const { return static_cast<float>(token.position()); }
};

void use(attn::DenseCache<float, attn::Device>& cache) {
  attn::select::score(attn::Cuda{}, attn::spec(), cache, Latest{});
}
