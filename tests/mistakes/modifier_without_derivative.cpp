// Error: backward needs this modifier.s derivative. Make it .template
#include "attn/core/slopes.hpp"

struct Own {
  float operator()(float score, attn::Site) const { return score / 2; }
};
const double slope = attn::detail::slope_of(Own{}, 1.0, {});
