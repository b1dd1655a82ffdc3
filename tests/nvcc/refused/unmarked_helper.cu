// Error: calling a __host__ function.*is_even
#include <attn/cuda.hpp>

bool is_even(int number) { return number % 2 == 0; }

struct EvenKeys {
  ATTN_HD bool operator()(attn::Site s) const { return is_even(s.k_pos); }
};

void use(attn::View<const float, attn::Device> x) {
  attn::weights(attn::Cuda{}, attn::spec().mask(EvenKeys{}), x, x);
}
