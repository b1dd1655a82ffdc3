// Error: a modifier needs .*mind the const
#include "attn/core/spec.hpp"

struct Halve {
  float operator()(float score, attn::Site) { return score / 2; }
};
const auto spec = attn::spec().score(Halve{});
