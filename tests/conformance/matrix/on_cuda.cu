// `Cuda` as the matrix's subject. Its cases of eviction are here too, where they share its compiled kernels.
#include <doctest/doctest.h>

#include "attn/cuda.hpp"
#include "conformance/matrix/core_methods.hpp"
#include "conformance/matrix/layers.hpp"
#include "conformance/matrix/pairwise.hpp"
#include "cuda/test_stream.hpp"

namespace matrix {

attn::Tensor<double> run_subject(const Case& chosen) { return run_on(test_backend(), chosen); }

TEST_CASE("every pair of core method, heads, encoder and schedule matches a plain model on the device" *
          doctest::test_suite("long")) {
  for (const CoreCase::Row& row :
       Pairwise<4>::rows(CoreCase::kLevels, [](const CoreCase::Row&) { return false; })) {
    const CoreCase chosen(row);
    INFO(chosen.text);
    const Trace plain = run_plainly(chosen);
    const Trace got = run_core<float>(test_backend(), chosen);
    CHECK(got.kept == plain.kept);
    CHECK(got.error_from(plain) <= allowed_error(Element::Float));
  }
}

}  // namespace matrix
