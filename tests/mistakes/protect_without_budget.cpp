// Error: a scorer.s protect must be .*budget
#include "attn/select/scorer.hpp"

struct Sinks {
  attn::select::Protected protect() const { return {.first = 4}; }
};
const auto safe = attn::detail::protection(Sinks{}, 8);
