// Error: derivative must be .*mind the const
#include "attn/core/slopes.hpp"

struct Own {
  float operator()(float score, attn::Site) const { return score / 2; }
  float derivative(float, attn::Site) { return 0.5F; }
};
const double slope = attn::detail::slope_of(Own{}, 1.0, {});
