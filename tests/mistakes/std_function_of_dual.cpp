// Error: backward cannot follow this modifier
#include "attn/core/slopes.hpp"

struct Own {
  template <class Score>
  Score operator()(Score score, attn::Site) const {
    return std::tanh(score);
  }
};
const double slope = attn::detail::slope_of(Own{}, 1.0, {});
