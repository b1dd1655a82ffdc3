// Error: backward cannot follow this modifier
#include "attn/core/slopes.hpp"

struct Own {
  template <class Score>
  Score operator()(Score score, attn::Site) const {
    return static_cast<float>(score) / 2;
  }
};
const double slope = attn::detail::slope_of(Own{}, 1.0, {});
