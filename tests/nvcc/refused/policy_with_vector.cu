// Error: attn: on a device, a policy must be a trivially copyable struct, or have a bind
#include <attn/cuda.hpp>
#include <vector>

struct FromFirstKey {
  std::vector<int> first_keys;
  int first = 0;

  ATTN_HD bool operator()(attn::Site s) const { return s.k_pos >= first; }
};

void use(attn::View<const float, attn::Device> x) {
  attn::weights(attn::Cuda{}, attn::spec().mask(FromFirstKey{}), x, x);
}
