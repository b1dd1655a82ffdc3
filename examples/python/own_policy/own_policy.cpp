// A mask and a modifier of your own, for the Python package. docs/python.md says how to build them.

#include <attn/python/own.hpp>

namespace {

struct SameParity {
  bool operator()(attn::Site s) const { return (s.q_pos & 1) == (s.k_pos & 1); }
};

/// Being a template, it is differentiated with dual numbers.
struct Squash {
  float limit;

  template <class Score>
  Score operator()(Score score, attn::Site /*site*/) const {
    return score / (1 + score * score / (limit * limit));
  }
};

}  // namespace

NB_MODULE(own_policy, m) {
  m.def("same_parity", [] { return attn::python::to_mask(SameParity{}); });
  m.def("squash", [](float limit) { return attn::python::to_modifier(Squash{limit}); });
}
