#include <doctest/doctest.h>

#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"
#include "yoco/cases.hpp"

namespace yoco_test {

TEST_CASE("YOCO on the device equals the plain model") {
  yoco_cases::check_model(test_backend(), yoco_cases::windowed(), 1e-5);
  yoco_cases::check_model(test_backend(), yoco_cases::retentive(), 1e-5);
}

TEST_CASE("readers on the device see what the owner saw") {
  const auto owner = yoco_cases::owner_on(test_backend());
  yoco_cases::check_sharing(owner, owner.cache(attn::cache::Ring{.window = 5, .sinks = 1}));
}

}  // namespace yoco_test
