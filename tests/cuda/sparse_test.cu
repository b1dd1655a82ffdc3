// The sparse methods on the device, against their plain definitions.
#include <doctest/doctest.h>

#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"
#include "support/additive_case.hpp"
#include "support/sparse_cases.hpp"

namespace sparse_test {

TEST_CASE("the sparse methods follow their definitions on the device") {
  for (const sparse::Setup& setup :
       {sparse::Setup{.queries = 60, .keys = 100, .dim = 16, .value_dim = 8},
        {.mask = MaskKind::Speckle, .queries = 2, .keys = 120, .sink = 2, .is_scattered = true}}) {
    CAPTURE(setup.queries);
    const sparse::Inputs in(setup);
    sparse::check_regions(test_backend(), in);
    sparse::check_folds(test_backend(), in);
    if (!setup.is_scattered) continue;
    sparse::check_cross_modal(test_backend(), in);
    sparse::check_additive(test_backend(), in);
  }
}

}  // namespace sparse_test
